package consistency

import (
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestEvidenceRules(t *testing.T) {
	absent, a5, a9, b3, b12 := Sighting{}, Sighting{"a", 5}, Sighting{"a", 9}, Sighting{"b", 3}, Sighting{"b", 12}
	rounds := func(reads ...Sighting) Evidence { return JudgeRounds(reads) }
	for name, c := range map[string]struct{ got, want Evidence }{
		"a list below the high water":     {JudgeList(9, 8), RevisionWentBack},
		"a list at the high water":        {JudgeList(9, 9), ""},
		"a list without a revision":       {JudgeList(9, 0), ""},
		"an older object":                 {JudgeGet(a9, a5), ObjectWentBack},
		"an older object of that name":    {JudgeGet(a9, b3), ObjectWentBack},
		"a successor":                     {JudgeGet(a9, b12), ""},
		"a deleted object":                {JudgeGet(a9, absent), ""},
		"an object without a revision":    {JudgeGet(a9, Sighting{UID: "a"}), ""},
		"another kube-system":             {JudgeCluster(a5, b12), ClusterReplaced},
		"no kube-system":                  {JudgeCluster(a5, absent), ClusterReplaced},
		"a relabelled kube-system":        {JudgeCluster(a5, a9), ""},
		"the first sight of kube-system":  {JudgeCluster(absent, a5), ""},
		"an object that returns":          {JudgeReturn(a5, absent, a9), StorageDiverged},
		"an object that is created again": {JudgeReturn(a5, absent, b12), ""},
		"lists keep a lost object":        {rounds(absent, a5, absent, a5, absent), CacheDisagrees},
		"lists keep a lost update":        {rounds(a5, a9, a5, a9, a5), CacheDisagrees},
		"lists keep a lost deletion":      {rounds(a5, absent, a5, absent, a5), CacheDisagrees},
		"one list disagrees":              {rounds(absent, a5, absent), ""},
		"no get follows the last list":    {rounds(absent, a5, absent, a5, absent, a5), ""},
		"objects come and go":             {rounds(absent, a5, absent, b12, absent), ""},
		"lists agree":                     {rounds(a5, a5, a5, a5, a5), ""},
	} {
		if c.got != c.want {
			t.Errorf("%s: evidence is %q, want %q", name, c.got, c.want)
		}
	}
}

// oneName is linearizable storage for one name, which a client changes at will between any two reads.
type oneName struct {
	revision Revision
	object   Sighting
}

func (s *oneName) read(t *rapid.T) Sighting {
	for range rapid.IntRange(0, 3).Draw(t, "writes") {
		s.revision++
		switch {
		case !s.object.Exists():
			s.object = Sighting{UID: strconv.FormatUint(uint64(s.revision), 10), Revision: s.revision}
		case rapid.Bool().Draw(t, "delete"):
			s.object = Sighting{}
		default:
			s.object.Revision = s.revision
		}
	}
	return s.object
}

func TestNoClientCanForgeEvidence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var store oneName
		var reads []Sighting
		for range 7 {
			highWater := store.revision
			reads = append(reads, store.read(t))
			verdicts := []Evidence{JudgeList(highWater, store.revision), JudgeRounds(reads)}
			last := reads[len(reads)-1]
			for i, recorded := range reads {
				verdicts = append(verdicts, JudgeGet(recorded, last))
				for _, between := range reads[i:] {
					verdicts = append(verdicts, JudgeReturn(recorded, between, last))
				}
			}
			for _, verdict := range verdicts {
				if verdict != "" {
					t.Fatalf("reads %v of healthy storage gave evidence %s", reads, verdict)
				}
			}
		}
	})
}
