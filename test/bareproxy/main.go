// Bareproxy is httputil.ReverseProxy over TLS and HTTP/2 and nothing else: the baseline for pawl's cost per request.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
)

func main() {
	listen := flag.String("listen", "", "the address to serve on")
	upstream := flag.String("upstream", "", "the apiserver's URL")
	caFile := flag.String("ca", "", "the file that verifies the apiserver")
	certFile := flag.String("cert", "", "the serving certificate's file")
	keyFile := flag.String("key", "", "the serving key's file")
	flag.Parse()

	target, err := url.Parse(*upstream)
	if err != nil {
		log.Fatal(err)
	}
	ca, err := os.ReadFile(*caFile)
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableCompression: true}
	log.Fatal(http.ListenAndServeTLS(*listen, *certFile, *keyFile, proxy))
}
