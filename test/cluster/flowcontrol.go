package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Overflow is what a full priority level does with a request.
type Overflow = flowcontrolv1.LimitResponseType

const (
	// Reject answers 429 at once.
	Reject = flowcontrolv1.LimitResponseTypeReject
	// Queue answers 429 after a quarter of the request's timeout, which by default is after 15 s.
	Queue = flowcontrolv1.LimitResponseTypeQueue
)

// Starvation is a priority level that has no room for one user's requests.
type Starvation struct {
	cluster *Cluster
	// name is that of the priority level, its FlowSchema, and the other user who fills it.
	name    string
	hog     Credential
	stop    context.CancelFunc
	hogging sync.WaitGroup
}

// Starve moves a user to a full priority level of its own, and waits until every running apiserver has no room there.
// Other users are served as before, and so are watches that were open. It needs Kubernetes 1.30, and a user outside
// system:masters, which is exempt. Under Reject a request may slip in once a minute, or when an apiserver restarts.
func (c *Cluster) Starve(ctx context.Context, user Credential, overflow Overflow) (*Starvation, error) {
	server, err := c.anyRunning()
	if err != nil {
		return nil, err
	}
	flows := server.admin.FlowcontrolV1()
	level, err := flows.PriorityLevelConfigurations().Create(ctx, seatlessLevel(overflow), metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	s := &Starvation{cluster: c, name: level.Name, hog: c.CA.Client(level.Name)}
	if _, err := flows.FlowSchemas().Create(ctx, flowSchema(s.name, user, s.hog), metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	// A request that came too early would take its seat in another level.
	if err := s.await(ctx, func(uid string, _ int) bool { return uid == string(level.UID) }); err != nil {
		return nil, err
	}
	hogging, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	c.onClose(s.release)
	// A level without seats never serves its queue. One that has no queue serves a request whenever it is idle.
	if overflow == Reject {
		for _, server := range c.APIServers {
			s.hogging.Go(func() { s.occupy(hogging, server.Endpoint) })
		}
	}
	return s, s.await(ctx, func(_ string, code int) bool { return code == http.StatusTooManyRequests })
}

// End moves the user back, and waits until every running apiserver has done so. What is in the queue still gets its 429.
func (s *Starvation) End(ctx context.Context) error {
	s.release()
	server, err := s.cluster.anyRunning()
	if err != nil {
		return err
	}
	flows, options := server.admin.FlowcontrolV1(), metav1.DeleteOptions{}
	level, err := flows.PriorityLevelConfigurations().Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := errors.Join(flows.FlowSchemas().Delete(ctx, s.name, options), flows.PriorityLevelConfigurations().Delete(ctx, s.name, options)); err != nil {
		return err
	}
	return s.await(ctx, func(uid string, code int) bool { return uid != string(level.UID) && code == http.StatusOK })
}

func (s *Starvation) release() {
	s.stop()
	s.hogging.Wait()
}

// occupy keeps a request running by never sending its body. The apiserver ends each after a minute.
func (s *Starvation) occupy(ctx context.Context, at Endpoint) {
	client := at.HTTPClient(s.hog, HTTP2)
	defer utilnet.CloseIdleConnectionsFor(client.Transport)
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		body, _ := io.Pipe()
		// Every user may make this request.
		request := must(http.NewRequestWithContext(ctx, http.MethodPost, at.URL+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body))
		if response, err := client.Do(request); err == nil {
			response.Body.Close()
		}
	}
}

// await repeats a request until each apiserver gives it the wanted priority level, by UID, and status code.
func (s *Starvation) await(ctx context.Context, wanted func(level string, code int) bool) error {
	return s.cluster.awaitAll(ctx, func(ctx context.Context, server *APIServer) error {
		client := server.HTTPClient(s.hog, HTTP2)
		defer utilnet.CloseIdleConnectionsFor(client.Transport)
		response, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/api?timeout=1s", http.NoBody)))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if level := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID); !wanted(level, response.StatusCode) {
			return fmt.Errorf("%s got %s in the priority level %q", s.name, response.Status, level)
		}
		return nil
	})
}

func seatlessLevel(overflow Overflow) *flowcontrolv1.PriorityLevelConfiguration {
	limited := &flowcontrolv1.LimitedPriorityLevelConfiguration{
		NominalConcurrencyShares: new(int32(0)),
		BorrowingLimitPercent:    new(int32(0)),
		LimitResponse:            flowcontrolv1.LimitResponse{Type: overflow},
	}
	if overflow == Queue {
		limited.LimitResponse.Queuing = &flowcontrolv1.QueuingConfiguration{Queues: 1, HandSize: 1, QueueLengthLimit: 10000}
	}
	return &flowcontrolv1.PriorityLevelConfiguration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "starved-"},
		Spec:       flowcontrolv1.PriorityLevelConfigurationSpec{Type: flowcontrolv1.PriorityLevelEnablementLimited, Limited: limited},
	}
}

// flowSchema sends all of some users' requests to the level of the same name.
func flowSchema(name string, users ...Credential) *flowcontrolv1.FlowSchema {
	all := []string{"*"}
	rule := flowcontrolv1.PolicyRulesWithSubjects{
		ResourceRules:    []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
		NonResourceRules: []flowcontrolv1.NonResourcePolicyRule{{Verbs: all, NonResourceURLs: all}},
	}
	for _, user := range users {
		rule.Subjects = append(rule.Subjects, flowcontrolv1.Subject{Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: user.User}})
	}
	return &flowcontrolv1.FlowSchema{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: flowcontrolv1.FlowSchemaSpec{
			PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: name},
			// After the stock schemas for system:masters and for health checks, and before all others.
			MatchingPrecedence: 10,
			Rules:              []flowcontrolv1.PolicyRulesWithSubjects{rule},
		},
	}
}
