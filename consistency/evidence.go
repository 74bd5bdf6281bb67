package consistency

// Evidence names something that linearizable storage cannot do. The empty value is no evidence.
//
// Each rule compares a read with a record that was made before the read was sent. The reads must be pawl's own: a
// client can make a response say almost anything.
type Evidence string

// The kinds of evidence. Ledgers store these strings.
const (
	// RevisionWentBack is a quorum list below its resource's high water.
	RevisionWentBack Evidence = "RevisionWentBack"
	// ObjectWentBack is a quorum get below the object's recorded revision.
	ObjectWentBack Evidence = "ObjectWentBack"
	// HeartbeatWentBack is ObjectWentBack for the heartbeat.
	HeartbeatWentBack Evidence = "HeartbeatWentBack"
	// CacheDisagrees is a quorum list that keeps contradicting the quorum gets around it.
	CacheDisagrees Evidence = "CacheDisagrees"
	// ClusterReplaced is a kube-system namespace that is not the recorded one.
	ClusterReplaced Evidence = "ClusterReplaced"
	// StorageDiverged is an object that returns, with its UID, after a quorum get found it gone.
	StorageDiverged Evidence = "StorageDiverged"
)

// Sighting is what one read showed under one name. The zero value means that no object was there.
type Sighting struct {
	UID      string   `json:"uid,omitempty"`
	Revision Revision `json:"revision,omitempty"`
}

// Exists reports whether the read showed an object.
func (s Sighting) Exists() bool { return s != Sighting{} }

// JudgeList judges the revision of a quorum list.
func JudgeList(highWater, listed Revision) Evidence {
	return evidenceIf(listed != 0 && listed < highWater, RevisionWentBack)
}

// JudgeGet judges a quorum get. Absence proves nothing, since anyone may have deleted the object. The UID does not
// matter: a successor under the same name is written later, so at a higher revision.
func JudgeGet(recorded, got Sighting) Evidence {
	return evidenceIf(got.Revision != 0 && got.Revision < recorded.Revision, ObjectWentBack)
}

// JudgeCluster judges a quorum get of the kube-system namespace, which cannot be deleted.
func JudgeCluster(recorded, got Sighting) Evidence {
	return evidenceIf(recorded.UID != "" && got.UID != recorded.UID, ClusterReplaced)
}

// JudgeReturn judges two quorum gets, the second sent after the first was answered. No UID is ever used again.
func JudgeReturn(recorded, first, second Sighting) Evidence {
	return evidenceIf(recorded.UID != "" && first.UID != recorded.UID && second.UID == recorded.UID, StorageDiverged)
}

// JudgeRounds judges reads of one name, made one after another: a get, a quorum list, a get, and so on, ending with a get.
//
// One list is not enough, for a client can create and delete an object between two gets. But it cannot bring back the
// same UID and revision for a second list.
func JudgeRounds(reads []Sighting) Evidence {
	const twoLists = 5
	if len(reads) < twoLists || len(reads)%2 == 0 {
		return ""
	}
	for i, read := range reads {
		if read != reads[i%2] {
			return ""
		}
	}
	return evidenceIf(reads[0] != reads[1], CacheDisagrees)
}

func evidenceIf(impossible bool, kind Evidence) Evidence {
	if impossible {
		return kind
	}
	return ""
}
