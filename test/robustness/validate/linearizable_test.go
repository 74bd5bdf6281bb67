package validate

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
)

func TestOnlyTheInnermostReadsDecide(t *testing.T) {
	random, verdicts := rand.New(rand.NewPCG(1, 0)), map[bool]int{}
	states := []int64{0, 1, 2, 0, 3}
	during := func(step int, input access) porcupine.Operation {
		call := int64(10*step) + random.Int64N(22) - 10
		return porcupine.Operation{Input: input, Call: call, Return: call + random.Int64N(25)}
	}
	for range 2000 {
		var writes, reads []porcupine.Operation
		for step := range len(states) - 1 {
			writes = append(writes, during(step, access{states[step], states[step+1]}))
		}
		for range 8 {
			step := random.IntN(len(states))
			reads = append(reads, during(step, access{states[step], states[step]}))
		}
		want := porcupine.CheckOperations(register, slices.Concat(writes, reads))
		if verdicts[want]++; porcupine.CheckOperations(register, slices.Concat(writes, innermost(reads))) != want {
			t.Fatalf("with all reads the verdict is %t: %v, %v", want, writes, reads)
		}
	}
	if min(verdicts[true], verdicts[false]) < 100 {
		t.Errorf("the histories were too much alike: %v", verdicts)
	}
}
