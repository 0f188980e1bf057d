package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	inFlight = 64
	// rounds is how often each thing is measured, after one round that warms up.
	rounds = 5
)

// measurement is the median of some rounds.
type measurement struct {
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
	// CPU is the CPU time for each operation, summed over all processes, including the one that makes the load.
	CPU float64 `json:"cpuMicros,omitzero"`
	// Memory is the resident memory of all processes but this one, after the last round.
	Memory float64 `json:"residentMB,omitzero"`
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// cpu returns the CPU time so far of this process and its children, ended or running.
func (l *lab) cpu() time.Duration {
	var ended syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &ended) // It fails only on a wrong argument.
	total := cpuOf(os.Getpid()) + time.Duration(ended.Utime.Nano()+ended.Stime.Nano())
	for _, p := range l.processes {
		total += cpuOf(p.cmd.Process.Pid)
	}
	return total
}

// measure repeats a round, which returns its value and how many operations it made.
func (l *lab) measure(name, unit string, round func() (value float64, operations int, _ error)) error {
	if _, _, err := round(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	finishProfiles := l.profile(name, 2*roundTime)
	defer finishProfiles()
	m, before, total := measurement{Name: name, Unit: unit}, l.cpu(), 0
	for range rounds {
		value, operations, err := round()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		m.Rounds, total = append(m.Rounds, value), total+operations
	}
	if total > 0 {
		m.CPU = 1000 * millis(l.cpu()-before) / float64(total)
	}
	for _, p := range l.processes {
		m.Memory += p.resident() / 1e6
	}
	l.add(m)
	return nil
}

// rate measures the operations a second of a round that returns their number.
func (l *lab) rate(name, unit string, round func() (int, error)) error {
	return l.measure(name, unit+"/s", func() (float64, int, error) {
		began := time.Now()
		operations, err := round()
		return float64(operations) / time.Since(began).Seconds(), operations, err
	})
}

// latency measures the median time of an operation, with one in flight and n in a round.
func (l *lab) latency(name string, n int, operation func() error) error {
	return l.measure(name, "ms", func() (float64, int, error) {
		times := make([]float64, n)
		for i := range times {
			began := time.Now()
			if err := operation(); err != nil {
				return 0, 0, err
			}
			times[i] = millis(time.Since(began))
		}
		return quantile(times, 0.5), n, nil
	})
}

// contender is one of the operations that [lab.alternate] times.
type contender struct {
	name      string
	operation func() error
}

// alternate is [lab.latency] for operations that differ by less than the machine's speed varies. They take turns.
func (l *lab) alternate(n int, contenders ...contender) error {
	medians := map[string][]float64{}
	for range 1 + rounds {
		times := map[string][]float64{}
		for range n {
			for _, c := range contenders {
				began := time.Now()
				if err := c.operation(); err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				times[c.name] = append(times[c.name], millis(time.Since(began)))
			}
		}
		for name, taken := range times {
			medians[name] = append(medians[name], quantile(taken, 0.5))
		}
	}
	for _, c := range contenders {
		l.add(measurement{Name: c.name, Unit: "ms", Rounds: medians[c.name][1:]})
	}
	return nil
}

// each calls operation with 0 to n-1, atOnce calls at a time, and stops at the first error.
func each(n, atOnce int, operation func(i int) error) error {
	var next atomic.Int64
	var lanes errgroup.Group
	for range atOnce {
		lanes.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := operation(i); err != nil {
					next.Store(int64(n))
					return err
				}
			}
			return nil
		})
	}
	return lanes.Wait()
}

const roundTime = 2 * time.Second

// closedLoop has each of some lanes repeat an operation for a round, and counts them.
func closedLoop(lanes int, operation func(lane int) error) (int, error) {
	var done atomic.Int64
	end := time.Now().Add(roundTime)
	err := each(lanes, lanes, func(lane int) error {
		for time.Now().Before(end) {
			if err := operation(lane); err != nil {
				return err
			}
			done.Add(1)
		}
		return nil
	})
	return int(done.Load()), err
}

// profile starts to take the processes' CPU profiles, if --profiles asks for them. The returned function waits for
// them.
func (l *lab) profile(name string, length time.Duration) (finish func()) {
	var takers sync.WaitGroup
	for _, p := range l.processes {
		if l.profiles == "" || p.admin == "" {
			continue
		}
		takers.Go(func() {
			var profile bytes.Buffer
			url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%.0f", p.admin, length.Seconds())
			err := fetch(l.ctx, http.MethodGet, url, nil, &profile)
			if err == nil && os.MkdirAll(l.profiles, 0o755) == nil {
				isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
				file := strings.Join(strings.FieldsFunc(name+" "+p.name, isSeparator), "-")
				_ = os.WriteFile(filepath.Join(l.profiles, file+".pprof"), profile.Bytes(), 0o644)
			}
		})
	}
	return takers.Wait
}

func (l *lab) sleep(d time.Duration) error { return wait.Sleep(l.ctx, d) }
