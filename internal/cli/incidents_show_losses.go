package cli

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/checklist"
)

const (
	// maxSettled is how many objects that need nothing more are named.
	maxSettled = 20
	// maxDepth bounds the indentation of owners within owners.
	maxDepth = 8
)

func printLosses(p *page, i *pawlv1.Incident) {
	by := map[string][]*pawlv1.Loss{}
	losses := slices.SortedFunc(slices.Values(i.GetLosses()), func(a, b *pawlv1.Loss) int {
		return cmp.Or(cmp.Compare(a.GetResource(), b.GetResource()), cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	for _, loss := range losses {
		group := checklist.Lost
		if state := loss.GetState(); state == checklist.Repaired || state == checklist.Same {
			group = state
		}
		by[group] = append(by[group], loss)
	}
	family := newFamily(by[checklist.Lost])
	for _, fate := range []struct{ name, heading string }{
		{"vanished", "Objects that vanished"},
		{"reverted", "Objects that reverted to an earlier revision"},
		{"resurrected", "Deleted objects that came back"},
	} {
		family.print(p, fate.name, fate.heading)
	}
	printFields(p, by[checklist.Lost])
	printSettled(p, "Put back since, or deleted again", by[checklist.Repaired])
	printSettled(p, "Reverted, and now the same as their copies apart from status", by[checklist.Same])
	switch {
	case !i.GetSurveyed():
		paragraph(p, "Losses are still unknown", "pawl has not finished comparing its records with storage; it goes on while it runs.")
	case len(losses) == 0:
		paragraph(p, "Losses", "None among the objects that pawl has a record of.")
	}
}

func pathOf(loss *pawlv1.Loss) string { return path.Join(loss.GetNamespace(), loss.GetName()) }

// A family is losses arranged under their controlling owners.
type family struct {
	// roots have no owner among the losses.
	roots []*pawlv1.Loss
	owned map[*pawlv1.Loss][]*pawlv1.Loss
}

func newFamily(losses []*pawlv1.Loss) family {
	f, byUID := family{owned: map[*pawlv1.Loss][]*pawlv1.Loss{}}, map[string]*pawlv1.Loss{}
	for _, loss := range losses {
		byUID[loss.GetRecordedUid()] = loss
	}
	delete(byUID, "")
	for _, loss := range losses {
		// Owners may form a circle, which has no root to be printed from.
		owner, depth := byUID[loss.GetController().GetUid()], 0
		for above := owner; above != nil && depth <= maxDepth; depth++ {
			above = byUID[above.GetController().GetUid()]
		}
		if owner == nil || depth > maxDepth {
			f.roots = append(f.roots, loss)
		} else {
			f.owned[owner] = append(f.owned[owner], loss)
		}
	}
	return f
}

// print writes the roots of one fate, each with all that it owns. Those whose owner is not lost come under its name.
func (f family) print(p *page, fate, heading string) {
	var rows [][]string
	count := 0
	var add func(loss *pawlv1.Loss, indent string)
	add = func(loss *pawlv1.Loss, indent string) {
		count++
		rows = append(rows, []string{indent + loss.GetResource(), pathOf(loss), change(loss, fate)})
		for _, owned := range f.owned[loss] {
			add(owned, indent+"  ")
		}
	}
	under := map[[3]string][]*pawlv1.Loss{}
	for _, loss := range f.roots {
		switch owner := loss.GetController(); {
		case loss.GetFate() != fate:
		case owner == nil:
			add(loss, "  ")
		default:
			// A reference does not say whether the owner has a namespace.
			name := [3]string{owner.GetKind(), owner.GetName(), owner.GetUid()}
			under[name] = append(under[name], loss)
		}
	}
	for _, owner := range slices.SortedFunc(maps.Keys(under), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) }) {
		rows = append(rows, []string{"  " + owner[0], owner[1], "owns these:"})
		for _, loss := range under[owner] {
			add(loss, "    ")
		}
	}
	headedTable(p, fmt.Sprintf("%s (%d)", heading, count), rows)
}

// change says what happened to an object that is listed under the heading of a fate.
func change(loss *pawlv1.Loss, listedAs string) string {
	var parts []string
	note := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	found, vanished := loss.GetFoundRevision(), loss.GetFate() == "vanished"
	note(loss.GetFate() != listedAs, strings.Replace(loss.GetFate(), "resurrected", "came back", 1))
	note(loss.GetRecordedRevision() > 0, "last seen at revision "+number(loss.GetRecordedRevision()))
	note(found > 0 && vanished, "another of its name was found at revision "+number(found))
	note(found > 0 && !vanished, "found at revision "+number(found))
	note(loss.GetState() == checklist.Deleted, "deleted since")
	note(loss.GetState() == checklist.Changed, "written since")
	note(loss.GetState() == checklist.Unchecked, "not checked now")
	note(loss.GetSaved(), "saved")
	note(!loss.GetSaved() && loss.GetState() != "" && loss.GetFate() != "resurrected", "no copy")
	return strings.Join(parts, ", ")
}

func printFields(p *page, losses []*pawlv1.Loss) {
	var lines []string
	for _, loss := range losses {
		if len(loss.GetFields()) > 0 {
			lines = append(lines, loss.GetResource()+" "+pathOf(loss))
		}
		for _, field := range loss.GetFields() {
			lines = append(lines, fmt.Sprintf("  %s: was %s, is now %s", field.GetPath(), cmp.Or(field.GetLost(), "absent"), cmp.Or(field.GetNow(), "absent")))
		}
		if more := loss.GetMoreFields(); more > 0 {
			lines = append(lines, fmt.Sprintf("  and %d more", more))
		}
	}
	paragraph(p, "What reverted objects lost", lines...)
}

func printSettled(p *page, heading string, losses []*pawlv1.Loss) {
	var rows [][]string
	for _, loss := range losses[:min(len(losses), maxSettled)] {
		rows = append(rows, []string{"  " + loss.GetResource(), pathOf(loss)})
	}
	headedTable(p, fmt.Sprintf("%s (%d)", heading, len(losses)), rows)
	if len(losses) > maxSettled {
		p.linef("  and %d more, which -o json lists", len(losses)-maxSettled)
	}
}
