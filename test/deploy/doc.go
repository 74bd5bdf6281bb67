// Package deploy tests what is in deploy/ on real apiservers. Run it with "make test-clients".
//
// There is no container engine in these tests. In a kubelet's place, they run each container that the real controllers
// ask for in a chroot that holds only its program and its mounts, as its user, with its arguments and environment.
// That needs Linux, and root or user namespaces.
package deploy
