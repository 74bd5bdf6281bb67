package rescue

import (
	"encoding/json"
	"errors"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

var decoder = sync.OnceValue(func() runtime.Decoder {
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), apiextensionsv1.AddToScheme(types)); err != nil {
		panic(err) // Only compiled types are involved.
	}
	return protobuf.NewSerializer(types, types)
})

func protobufToJSON(object []byte) ([]byte, error) {
	typed, kind, err := decoder().Decode(object, nil, nil)
	if err != nil {
		return nil, err
	}
	typed.GetObjectKind().SetGroupVersionKind(*kind)
	return json.Marshal(typed)
}
