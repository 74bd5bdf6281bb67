// Server is an aggregated apiserver, built on k8s.io/apiserver, that keeps Widgets in an etcd of its own.
package main

import (
	"flag"
	"log"
	"net"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/util/compatibility"
)

var (
	group    = flag.String("group", "", "API group")
	opaque   = flag.Bool("opaque", false, "answer with revisions that are not numbers")
	global   = flag.String("global-namespace", "", "where a get looks for what its own namespace lacks")
	listen   = flag.String("listen", "", "address")
	etcdURL  = flag.String("etcd", "", "URL of etcd")
	certFile = flag.String("cert", "", "serving certificate")
	keyFile  = flag.String("key", "", "its key")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	version := schema.GroupVersion{Group: *group, Version: "v1"}
	scheme := newScheme(version)
	if err := scheme.SetVersionPriority(version); err != nil {
		return err
	}
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.EffectiveVersion, config.SkipOpenAPIInstallation = compatibility.DefaultBuildEffectiveVersion(), true
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	if err := serveOnLoopback(config); err != nil {
		return err
	}
	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/widgets", codecs.LegacyCodec(version)))
	etcd.StorageConfig.Transport.ServerList = []string{*etcdURL}
	if err := etcd.ApplyTo(config); err != nil {
		return err
	}
	apiserver, err := config.Complete(nil).New("widgets", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	store, err := newStore(*group, scheme, config.RESTOptionsGetter, *opaque)
	if err != nil {
		return err
	}
	var widgets rest.Storage = store
	if *global != "" {
		widgets = fallbackStore{store, *global}
	}
	info := server.NewDefaultAPIGroupInfo(*group, scheme, metav1.ParameterCodec, codecs)
	info.VersionedResourcesStorageMap[version.Version] = map[string]rest.Storage{"widgets": widgets}
	if err := apiserver.InstallAPIGroup(&info); err != nil {
		return err
	}
	return apiserver.PrepareRun().RunWithContext(server.SetupSignalContext())
}

// serveOnLoopback believes whatever kube-apiserver, which has authorized the request, says of the caller.
func serveOnLoopback(config *server.Config) (err error) {
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.ServerCert.CertKey = options.CertKey{CertFile: *certFile, KeyFile: *keyFile}
	if serving.Listener, err = net.Listen("tcp", *listen); err != nil {
		return err
	}
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	if config.Authentication.Authenticator, err = headerrequest.New([]string{"X-Remote-User"}, nil, nil, nil); err != nil {
		return err
	}
	return serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig)
}
