package family

import "fmt"

const (
	// costLimit bounds each of: compiling a family's schemas and patterns,
	// validating an instance's options, and evaluating a workload's expressions.
	// A unit is about one operation; BenchmarkWorstCase measures the whole limit.
	costLimit = 1_000_000
	// bytesPerUnit is how much text one unit reads or writes.
	bytesPerUnit = 8
)

// budget counts cost. Work is charged before it is done, and the cost depends
// only on the input, so every controller refuses the same input.
type budget struct {
	spent     int
	simulator nfaSimulator
}

// charge adds cost, and reports whether the total is within costLimit.
func (b *budget) charge(cost int) bool {
	b.spent += min(cost, costLimit+1)
	return !b.isExceeded()
}

func (b *budget) isExceeded() bool { return b.spent > costLimit }

// describeCostLimit returns the message for an activity that exceeds its budget.
func describeCostLimit(activity string) string {
	return fmt.Sprintf("%s exceeds the cost limit of %d units", activity, costLimit)
}
