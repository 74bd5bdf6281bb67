# Needs Go and make. K8S=1.34 and the like test against that Kubernetes from conda-forge; see CONTRIBUTING.md.

GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION))
BUF := go tool -modfile=tools/go.mod buf
OLD_VERSIONS ?= 1.18 1.30 1.34
# By default only reads go through the cache. Two of the old versions also stand for the cache on, and off, in every test.
cache_flag = case $$version in (1.30) echo --cache=auto;; (1.34) echo --cache=none;; esac

# RACE=1 turns on the race detector, in the pawl under test too. TESTFLAGS go to "go test".
GO_TEST = $(if $(RACE),CGO_ENABLED=1 go test -race,go test) -timeout=30m $(TESTFLAGS)
# Go's test cache cannot see the programs that these packages start, and they would starve one another of CPU.
CLUSTER_TEST = $(GO_TEST) -count=1 -p=1
# Prints the packages that, with their tests, do (1) or do not (0) import test/cluster.
packages = go list -f '{{.ImportPath}} {{.Imports}} {{.TestImports}} {{.XTestImports}}' ./... | awk '/pawl\/test\/cluster[] ]/ == $(1) { print $$1 }'

.PHONY: help install test test-unit test-e2e test-versions binaries lint lint-api compat generate demo demo-up demo-rollback bench robustness soak healthy-hour drill
.PHONY: any-binaries programs test-kine test-clients conformance dist image

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

install: ## Install pawl into Go's bin directory
	go install ./cmd/pawl

dist: ## Build archives for Linux and macOS, with checksums
	deploy/dist.sh

image: ## Build the container image IMAGE, by default pawl:dev
	docker build -t $(or $(IMAGE),pawl:dev) .

test: test-unit test-e2e ## Run the unit and end-to-end tests

test-unit: ## Run the tests that need no cluster
	$(GO_TEST) $$($(call packages,0))

test-e2e: any-binaries programs ## Run the tests on real etcd and kube-apiservers
	$(CLUSTER_TEST) $$($(call packages,1))

test-versions: programs ## Run the guarantee, watch and rollback tests on old Kubernetes versions (needs micromamba or conda)
	@set -e; for version in $(OLD_VERSIONS); do \
		echo "Kubernetes $$version"; \
		K8S=$$version go run ./test/binaries/prebuild kube-apiserver etcd etcdutl >/dev/null; \
		K8S=$$version PAWL_TEST_FLAGS=$${PAWL_TEST_FLAGS-$$($(cache_flag))} $(CLUSTER_TEST) -run='^TestGuarantee' ./test/e2e ./test/demo; \
	done
	K8S=1.30 $(CLUSTER_TEST) -run='^Test(LiveWatch|Rollback|CacheStreamsSecrets)' ./test/e2e
	K8S_UPGRADE_FROM=1.34 $(CLUSTER_TEST) -run='^TestLiveWatchThroughFaults$$/^rolling_restart$$' ./test/e2e

test-kine: binaries programs ## Test on two kines and one Postgres (needs Postgres; the first time builds kine)
	@go run ./test/binaries/prebuild kine >/dev/null
	$(CLUSTER_TEST) -tags=kine -run='^TestKine' ./test/cluster ./test/e2e

# The chart's tests run pawl in an empty chroot, which takes a static binary and so rules out the race detector.
test-clients: binaries test/clients/javascript/node_modules ## Test the chart, the sidecar and real clients (see docs/deploying.md)
	CGO_ENABLED=0 go test -tags=clients -timeout=30m -count=1 -p=1 $(TESTFLAGS) ./test/deploy ./test/clients

test/clients/javascript/node_modules: test/clients/javascript/package-lock.json
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund && touch node_modules

conformance: binaries ## Run Kubernetes' API machinery specs, direct and through pawl
	CGO_ENABLED=0 go build -C test/conformance/suite -buildvcs=false -ldflags='-s -w' -o "$(CURDIR)/bin/conformance/suite" .
	go run ./test/conformance

binaries: ## Build the etcd and Kubernetes that CI tests; the first time takes 10 to 15 minutes on two cores
	@$(if $(K8S)$(KUBEBUILDER_ASSETS),,K8S=1.37) go run ./test/binaries/prebuild >/dev/null

# These are ready-made where that is possible.
any-binaries:
	@go run ./test/binaries/prebuild >/dev/null

# Tests build these as they need them. With a cold build cache that would starve the tests that run beside them.
programs:
	$(if $(RACE),CGO_ENABLED=1 go build -race,go build) ./cmd/pawl ./test/aggregated/server ./test/demo/operator ./test/demo/backups ./test/drill/volumes

lint: lint-api compat ## Run go vet, golangci-lint, buf and the compatibility checks
	go vet ./...
	$(GOLANGCI_LINT) run ./...

lint-api:
	cd api && $(BUF) lint && $(BUF) format --diff --exit-code
	@set -e; cd api; fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; $(BUF) generate --output "$$fresh"; \
		diff -r -x '*.proto' -x doc.go pawl "$$fresh/pawl" || { echo 'The gRPC code is out of date; run "make generate".'; exit 1; }

compat: ## Check that the Go and gRPC APIs, commands, flags and metrics have only grown
	test/compat/check.sh

generate: ## Generate the gRPC code again
	cd api && $(BUF) format --write && $(BUF) generate

demo: ## Watch stale state, two leaders and duplicate children, then pawl prevent each
	@go run ./test/demo

demo-up: ## Leave a cluster and pawl running to try by hand
	@go run ./test/demo -up

demo-rollback: ## Rehearse a restore of etcd: the fence, the incident and the way back
	@go run ./test/demo/rollback

bench: binaries ## Measure reads, watches and the cache; see docs/performance.md
	go run ./bench $(BENCHFLAGS)
	go test -run='^$$' -bench=. ./bench
	go test -run='^$$' -bench=. -benchtime=1x -timeout=90m ./test/e2e

robustness: binaries ## Check the guarantees under faults; takes SEED, SEEDS, DURATION and FLAGS, see docs/testing.md
	@go run ./test/robustness -seed=$(or $(SEED),1) -seeds=$(or $(SEEDS),1) -duration=$(or $(DURATION),45s) $(FLAGS)

soak: binaries ## Check that pawl leaks nothing in ten minutes of churn and faults
	@go run ./test/robustness -soak -seed=$(or $(SEED),4) -duration=$(or $(DURATION),10m) -pause=100ms $(FLAGS)

healthy-hour: binaries programs ## Check that an hour of healthy traffic leaves the report empty; takes DURATION
	go test -count=1 -v -timeout=0 -run='^TestReportOfHealthyTraffic$$' ./test/e2e -healthy-for=$(or $(DURATION),1h)

drill: binaries ## Restore etcd under real controllers 20 times and count the damage; takes FLAGS, see docs/testing.md
	@go run ./test/drill $(FLAGS)
