package admin

import (
	"context"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// repairStrings replaces bytes that are not UTF-8. Protobuf refuses to send them, so one client's user agent could
// otherwise break a call for everybody.
func repairStrings(m proto.Message) {
	// Range fails only if its function does.
	_ = protorange.Range(m.ProtoReflect(), func(path protopath.Values) error {
		leaf := path.Index(-1)
		text, ok := leaf.Value.Interface().(string)
		if !ok || utf8.ValidString(text) {
			return nil
		}
		repaired := protoreflect.ValueOfString(strings.ToValidUTF8(text, string(utf8.RuneError)))
		if parent := path.Index(-2).Value; leaf.Step.Kind() == protopath.ListIndexStep {
			parent.List().Set(leaf.Step.ListIndex(), repaired)
		} else if leaf.Step.Kind() == protopath.FieldAccessStep {
			parent.Message().Set(leaf.Step.FieldDescriptor(), repaired)
		}
		return nil
	})
}

func repairReplies(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	reply, err := handler(ctx, request)
	if m, ok := reply.(proto.Message); ok && err == nil {
		repairStrings(m)
	}
	return reply, err
}

// Timestamp is nil for the zero time.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
