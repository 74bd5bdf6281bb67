package doctor

import (
	"maps"
	"math"
	"slices"
)

// rankSumZ returns by how many standard deviations the values of a rank above those of b: the Mann-Whitney test,
// corrected for ties. Ranks are what keeps one extreme pod from deciding. It is 0 where nothing differs.
func rankSumZ(a, b []float64) float64 {
	type tie struct{ a, b float64 }
	ties := map[float64]tie{}
	for _, value := range a {
		ties[value] = tie{ties[value].a + 1, 0}
	}
	for _, value := range b {
		ties[value] = tie{ties[value].a, ties[value].b + 1}
	}
	if len(a) == 0 || len(b) == 0 || len(ties) == 1 {
		return 0
	}
	var wins, below, tied float64
	for _, value := range slices.Sorted(maps.Keys(ties)) {
		t := ties[value]
		wins += t.a * (below + t.b/2)
		below += t.b
		size := t.a + t.b
		tied += size*size*size - size
	}
	pairs, n := float64(len(a))*float64(len(b)), float64(len(a)+len(b))
	variance := pairs / 12 * (n + 1 - tied/(n*(n-1)))
	return (wins - pairs/2) / math.Sqrt(variance)
}

func mean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}
