package cluster

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	kmsv2 "k8s.io/kms/apis/v2"
)

// KMS is a KMS v2 plugin with one key, through which apiservers encrypt Secrets.
//
// Stopping it fails no request by itself. Each run of an apiserver encrypts with one data key of its own, which it goes
// on using for up to three minutes, and it remembers the data keys that it has met for a day. What fails is the read of
// a Secret under a data key that the reader has not met: stop the plugin, and have another apiserver write its first
// Secret. That read gets 500 after a second, and /readyz fails within about 20 s.
type KMS struct {
	socket, configFile string
	plugin             kmsPlugin
	server             *grpc.Server
}

const encryptionConfig = `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - kms: {apiVersion: v2, name: test, endpoint: %q, timeout: 1s}
`

func (c *Cluster) startKMS() (*KMS, error) {
	key := make([]byte, 32)
	must(rand.Read(key))
	k := &KMS{
		// A socket's path may have only about 100 bytes.
		socket:     filepath.Join(c.Dir, "kms"),
		configFile: filepath.Join(c.Dir, "encryption-provider-config"),
		plugin:     kmsPlugin{key: must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(key))))},
	}
	if err := os.WriteFile(k.configFile, fmt.Appendf(nil, encryptionConfig, "unix://"+k.socket), 0o600); err != nil {
		return nil, err
	}
	c.onClose(k.Stop)
	return k, k.Start()
}

// Start serves again, with the same key. Apiservers reconnect after a pause that grows with the outage.
func (k *KMS) Start() error {
	if k.server != nil {
		return nil
	}
	// An earlier listener may close late, and must not take this one's socket with it.
	if err := os.RemoveAll(k.socket); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: k.socket, Net: "unix"})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	k.server = grpc.NewServer()
	kmsv2.RegisterKeyManagementServiceServer(k.server, k.plugin)
	go k.server.Serve(listener) //nolint:errcheck // It ends with Stop.
	return nil
}

// Stop cuts the plugin's connections and refuses new ones.
func (k *KMS) Stop() {
	if k.server != nil {
		k.server.Stop()
		k.server = nil
	}
}

const kmsKeyID = "the-only-key"

type kmsPlugin struct {
	kmsv2.UnimplementedKeyManagementServiceServer
	key cipher.AEAD
}

func (kmsPlugin) Status(context.Context, *kmsv2.StatusRequest) (*kmsv2.StatusResponse, error) {
	return &kmsv2.StatusResponse{Version: "v2", Healthz: "ok", KeyId: kmsKeyID}, nil
}

func (p kmsPlugin) Encrypt(_ context.Context, request *kmsv2.EncryptRequest) (*kmsv2.EncryptResponse, error) {
	return &kmsv2.EncryptResponse{Ciphertext: p.key.Seal(nil, nil, request.GetPlaintext(), nil), KeyId: kmsKeyID}, nil
}

func (p kmsPlugin) Decrypt(_ context.Context, request *kmsv2.DecryptRequest) (*kmsv2.DecryptResponse, error) {
	plaintext, err := p.key.Open(nil, nil, request.GetCiphertext(), nil)
	return &kmsv2.DecryptResponse{Plaintext: plaintext}, err
}
