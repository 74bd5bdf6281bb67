// Bystander gets a path ten times a second, prints how long each answer took, and exits at the first error. It is a program
// because in a benchmark's own process it would wait its turn among that one's goroutines.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the server and the credential")
	path := flag.String("path", "", "what to get, with its query")
	flag.Parse()
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	client, err := rest.HTTPClientFor(config)
	for ; err == nil; time.Sleep(100 * time.Millisecond) {
		sent := time.Now()
		if err = get(client, config.Host+*path); err == nil {
			fmt.Println(time.Since(sent))
		}
	}
	log.Fatal(err)
}

func get(client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
