// Package pawlv1 is pawl's gRPC API. "make generate" writes it from the .proto files beside it.
package pawlv1
