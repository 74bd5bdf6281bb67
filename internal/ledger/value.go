package ledger

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
)

var errChecksum = errors.New("a record fails its checksum")

// seal encodes a value as JSON followed by its CRC-32. bbolt does not check data pages, and one changed digit in a
// revision would fence a healthy cluster.
func seal[T any](value T) ([]byte, error) {
	data, err := json.Marshal(value)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), err
}

func unseal[T any](sealed []byte) (value T, err error) {
	end := len(sealed) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(sealed[:end]) != binary.BigEndian.Uint32(sealed[end:]) {
		return value, errChecksum
	}
	err = json.Unmarshal(sealed[:end], &value)
	return value, err
}
