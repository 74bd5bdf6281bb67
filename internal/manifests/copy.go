package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A Copy describes a saved object, without its content. The JSON names are the stored format.
type Copy struct {
	ledger.Ref
	// Sighting is the lost version. A copy of format 1 has it, and its Fate, only if the incident lists the object.
	consistency.Sighting
	Kind string `json:"kind"`
	// Fate is Vanished or Reverted.
	Fate       ledger.Fate `json:"fate,omitempty"`
	Generation int64       `json:"generation,omitempty"`
	// Controller is the controlling owner, or zero.
	Controller Owner `json:"controller,omitzero"`
	// LiveOwners are the UIDs of the owners that storage held when the copy was made.
	LiveOwners []string `json:"liveOwners,omitempty"`
	// Deleting is set if the object had a deletionTimestamp.
	Deleting bool `json:"deleting,omitempty"`
	// Protobuf is set for a copy that the cache held as protobuf. It lacks any field that is newer than pawl.
	Protobuf bool `json:"protobuf,omitempty"`

	at place
}

// An Owner is an object's owner, in the same namespace or in none.
type Owner struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// A place is where a copy's content lies.
type place struct {
	file         *os.File
	offset, size int64
	format1      bool
}

func compareKeys(a, b ledger.Key) int {
	return cmp.Or(cmp.Compare(a.Resource.Group, b.Resource.Group), cmp.Compare(a.Resource.Name, b.Resource.Name),
		cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// A line of a log is a Copy and the content, both compact JSON, each followed by a tab and its checksum:
//
//	COPY \t CRC \t CONTENT \t CRC \n
//
// So damage ends with its line, and damaged content still has a name.
func appendLine(line *bytes.Buffer, c Copy, content []byte) error {
	head, err := json.Marshal(c)
	if err != nil {
		return err
	}
	fmt.Fprintf(line, "%s\t%s\t", head, checksum(head))
	start := line.Len()
	if err := json.Compact(line, content); err != nil {
		return fmt.Errorf("%s is not JSON: %w", c.Key, err)
	}
	fmt.Fprintf(line, "\t%s\n", checksum(line.Bytes()[start:]))
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.Checksum(data, castagnoli)) }

// parseLine returns as much of the Copy as can be read even if the line is not whole. Its place is within the line.
func parseLine(line []byte) (c Copy, whole bool) {
	fields := bytes.SplitN(line, []byte("\t"), 4)
	if json.Unmarshal(fields[0], &c) != nil || len(fields) != 4 {
		return c, false
	}
	c.at = place{offset: int64(len(fields[0]) + len(fields[1]) + 2), size: int64(len(fields[2]))}
	return c, string(fields[1]) == checksum(fields[0]) && string(fields[3]) == checksum(fields[2])+"\n"
}
