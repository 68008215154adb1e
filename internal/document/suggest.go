package document

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the candidate that word is most likely a typo of, or "".
func Nearest(word string, candidates []string) string {
	const maxWordLength = 256
	if word == "" || len(word) > maxWordLength {
		return ""
	}
	word = strings.ToLower(word)
	nearest, best := "", []int{math.MaxInt}
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		near := distance <= max(2, len(word)/3) && distance < len(word) ||
			len(word) > 2 && len(lower) > 2 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		// A prefix, as min is of minimum, ranks between edit distances 1 and 2.
		rank := []int{2 * distance, distance}
		if strings.HasPrefix(lower, word) {
			rank[0] = min(rank[0], 3)
		}
		if near && cmp.Or(slices.Compare(rank, best), strings.Compare(candidate, nearest)) < 0 {
			nearest, best = candidate, rank
		}
	}
	return nearest
}

// Suggest returns the suffix of an error message about an unknown word. It names
// the nearest candidate, or else all candidates.
func Suggest(word string, candidates []string) string {
	if nearest := Nearest(word, candidates); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(candidates) == 0 {
		return ""
	}
	return "; choose from " + strings.Join(slices.Sorted(slices.Values(candidates)), ", ")
}
