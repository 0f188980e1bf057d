package supervisor

import (
	"context"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// countTimeout bounds the counting of files for a measurement.
const countTimeout = 2 * time.Second

func megabytes(bytes int64) *float64 { return new(math.Round(float64(bytes)/limits.MB*100) / 100) }

// measure serves [providers.Meter].
func (g *guard) measure(ctx context.Context, _ contract.Empty) (providers.Measurement, error) {
	var result providers.Measurement
	before := takeSample(g.config, sample{}, nil)
	result.Current.DiskMB = diskUse(ctx, g.config, before.open)
	if err := wait.Sleep(ctx, 2*samplePeriod-time.Since(before.at)); err != nil {
		return result, err
	}
	after := takeSample(g.config, before, nil)
	cores := math.Round(after.coresSince(before)*100) / 100
	result.Current.CPU, result.Current.MemoryMB = &cores, megabytes(after.memory)
	if g.active() {
		result.Peak.MemoryMB = megabytes(max(after.memory, g.peakMemory.Load()))
		result.Limits, result.Enforcement = g.config.Limits.Amounts(), contract.BySampling
	}
	if g.kernelBounds().MemoryBytes > 0 {
		result.Enforcement = contract.ByCgroup
	}
	return result, nil
}

// diskUse returns nil if the files cannot all be read, or are too many to count in a moment.
func diskUse(ctx context.Context, config settings, open limits.OpenFiles) *float64 {
	if config.Exact {
		var disk unix.Statfs_t
		if unix.Statfs("/", &disk) != nil {
			return nil
		}
		return megabytes(int64(disk.Blocks-disk.Bfree) * disk.Bsize)
	}
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	bytes, err := limits.Count(ctx, config.ownDirs(), open)
	if err != nil {
		return nil
	}
	return megabytes(bytes)
}
