package consistency

import "strconv"

// A Revision is a position in the history of one resource: a resourceVersion
// that is a decimal number. Revisions of different resources are not comparable.
type Revision uint64

// ParseRevision reads a resourceVersion. It reports false for an empty or an
// opaque one, which cannot be ordered.
func ParseRevision(resourceVersion string) (Revision, bool) {
	n, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		return 0, false
	}
	return Revision(n), true
}

// String returns the revision as a resourceVersion.
func (r Revision) String() string {
	return strconv.FormatUint(uint64(r), 10)
}
