package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	leaseName = "leader"
	// leaseKey lacks the group, as the keys of all built-in resources do.
	leaseKey = registry + "leases/" + namespace + "/" + leaseName
	// leaseTimeout outlasts the time for which pawl may hold an acquisition.
	leaseTimeout = 5 * time.Second
)

var leases = resource{group: coordinationv1.GroupName, kind: "Lease", name: "leases", protobuf: true}

// A lock is the Lease as client-go's elector uses it. Unlike client-go's own, it sends each request once, records its
// writes, and can be frozen. A holder's identity is the number of its process.
type lock struct {
	*client
	// frozen keeps new requests from leaving while it is locked.
	frozen sync.RWMutex
	// stored is the version that it last saw.
	stored coordinationv1.Lease
}

func (l *lock) Identity() string   { return strconv.FormatInt(l.Process, 10) }
func (l *lock) Describe() string   { return namespace + "/" + leaseName }
func (l *lock) RecordEvent(string) {}

func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.awaitThaw()
	if _, err := l.exchange(ctx, http.MethodGet, "/"+leaseName, nil); err != nil {
		return nil, nil, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&l.stored.Spec)
	raw, err := json.Marshal(record)
	return record, raw, err
}

func (l *lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.stored = coordinationv1.Lease{}
	return l.put(ctx, http.MethodPost, "", record)
}

func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.put(ctx, http.MethodPut, "/"+leaseName, record)
}

// release gives the Lease up if the process still holds it. The elector's ReleaseOnCancel goes by what it saw last, so
// after a freeze it would release the successor's.
func (l *lock) release(ctx context.Context) {
	if record, _, err := l.Get(ctx); err == nil && record.HolderIdentity == l.Identity() {
		now := metav1.Now()
		// If it fails, the Lease runs out.
		_ = l.Update(ctx, resourcelock.LeaderElectionRecord{
			LeaderTransitions: record.LeaderTransitions, LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now,
		})
	}
}

func (l *lock) awaitThaw() {
	l.frozen.RLock()
	defer l.frozen.RUnlock()
}

func (l *lock) put(ctx context.Context, method, path string, record resourcelock.LeaderElectionRecord) (err error) {
	l.awaitThaw()
	write := history.LeaseWrite{
		Client: l.Client, Write: serial.Add(1), Over: holderOf(&l.stored), Holder: number(record.HolderIdentity), Second: record.RenewTime.Unix(),
	}
	body, err := json.Marshal(coordinationv1.Lease{
		TypeMeta: metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: leases.kind},
		ObjectMeta: metav1.ObjectMeta{
			Name: leaseName, ResourceVersion: l.stored.ResourceVersion, Annotations: map[string]string{writeAnnotation: fmt.Sprint(write.Write)},
		},
		Spec: resourcelock.LeaderElectionRecordToLeaseSpec(&record),
	})
	if err != nil {
		return err
	}
	write.Call = l.recorder.now()
	write.Answer, err = l.exchange(ctx, method, path, body)
	l.recorder.record(func(h *history.History) { h.LeaseWrites = append(h.LeaseWrites, write) })
	return err
}

// exchange makes one request, and keeps the Lease that it is answered with.
func (l *lock) exchange(ctx context.Context, method, path string, body []byte) (history.Answer, error) {
	var op history.Operation
	var lease coordinationv1.Lease
	err := l.fetchWithin(ctx, leaseTimeout, &op, leases, method, path, body, &lease)
	answer := history.Answer{Code: op.Code, Error: op.Error, Return: l.recorder.now()}
	switch {
	case err != nil:
		answer.Code, answer.Error = 0, err.Error()
	case op.Error != "", !op.Succeeded():
		err = apierrors.NewGenericServerResponse(op.Code, method, schema.GroupResource{Group: leases.group, Resource: leases.name}, leaseName, op.Error, 0, false)
	default:
		l.stored = lease
	}
	return answer, err
}

func holderOf(lease *coordinationv1.Lease) int64 {
	return number(ptr.Deref(lease.Spec.HolderIdentity, ""))
}
