package ledger

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func FuzzRecords(f *testing.F) {
	records, incident := sample()
	summary, _ := seal(records.Summary)
	object, _ := seal(records.Objects[0])
	account, _ := seal(incident)
	packed, _ := pack(incident)
	for _, sealed := range [][]byte{summary, object, account} {
		f.Add(sealed[:len(sealed)-crc32.Size])
	}
	f.Add(packed)
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = unpack(data)
		// Without a right checksum the fuzzer would never reach the decoder.
		for _, sealed := range [][]byte{data, binary.BigEndian.AppendUint32(data[:len(data):len(data)], crc32.ChecksumIEEE(data))} {
			roundTrip[Summary](t, sealed)
			roundTrip[Object](t, sealed)
			roundTrip[Incident](t, sealed)
		}
	})
}

func roundTrip[T any](t *testing.T, sealed []byte) {
	first, err := unseal[T](sealed)
	if err != nil {
		return
	}
	if sealed, err = seal(first); err != nil {
		return // JSON reads some time zones that it will not write.
	}
	second, err := unseal[T](sealed)
	must(t, err)
	if diff := cmp.Diff(first, second, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}
