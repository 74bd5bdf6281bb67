// Suite is Kubernetes' e2e.test, cut down to the API machinery specs and without its wait for nodes. It takes the same flags.
package main

import (
	"flag"
	"os"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	_ "k8s.io/kubernetes/test/e2e/apimachinery"
	"k8s.io/kubernetes/test/e2e/framework"
)

// verdict stands in for the *testing.T that Ginkgo reports to.
type verdict struct{ exitCode int }

func (v *verdict) Fail() { v.exitCode = 1 }

func main() {
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)

	gomega.RegisterFailHandler(framework.Fail)
	suite, reporter := framework.CreateGinkgoConfig()
	var v verdict
	ginkgo.RunSpecs(&v, "API machinery", suite, reporter)
	os.Exit(v.exitCode)
}
