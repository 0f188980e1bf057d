package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// report is what a run has found.
type report struct {
	Machine string   `json:"machine"`
	Targets []target `json:"targets"`
	// Skipped says which peers are missing. Their targets have no value, and are not met.
	Skipped      []string      `json:"skipped,omitzero"`
	Measurements []measurement `json:"measurements"`
}

type target struct {
	Name   string   `json:"name"`
	Value  *float64 `json:"value"`
	Target float64  `json:"target"`
	Met    bool     `json:"met"`
	Bound  bound    `json:"bound"`
	Unit   string   `json:"unit"`
}

// bound says on which side of its target a value must lie.
type bound string

const (
	atLeast bound = "≥"
	atMost  bound = "≤"
)

func (r *report) add(m measurement) {
	m.Median = quantile(m.Rounds, 0.5)
	r.Measurements = append(r.Measurements, m)
	fmt.Fprintf(os.Stderr, "%s: %s %s\n", m.Name, figure(m.Median), m.Unit)
}

// note adds what was measured once.
func (r *report) note(name, unit string, value float64) {
	r.add(measurement{Name: name, Unit: unit, Rounds: []float64{value}})
}

func (r *report) skip(why string) {
	if !slices.Contains(r.Skipped, why) {
		r.Skipped = append(r.Skipped, why)
	}
}

// median returns NaN for what was not measured.
func (r *report) median(name string) float64 {
	if i := slices.IndexFunc(r.Measurements, func(m measurement) bool { return m.Name == name }); i >= 0 {
		return r.Measurements[i].Median
	}
	return math.NaN()
}

func (r *report) judge(name string, value float64, b bound, limit float64, unit string) {
	met := (b == atLeast && value >= limit) || (b == atMost && value <= limit)
	t := target{Name: name, Target: limit, Bound: b, Unit: unit, Met: met}
	if !math.IsNaN(value) {
		t.Value = &value
	}
	r.Targets = append(r.Targets, t)
}

// compare judges the ratio of two measurements.
func (r *report) compare(name, ours, theirs string, b bound, limit float64) {
	r.judge(name, r.median(ours)/r.median(theirs), b, limit, "×")
}

// figure writes a number to three significant digits, with commas.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for at := len(text) - 3; rounded >= 1000 && at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func (t target) outcome() (value, verdict string) {
	switch {
	case t.Value == nil:
		return "", "not measured" // The lines after the table say whether a peer was skipped or a suite failed.
	case t.Met:
		return figure(*t.Value) + t.Unit, "met"
	default:
		return figure(*t.Value) + t.Unit, "missed"
	}
}

func (t target) goal() string { return fmt.Sprint(t.Bound, " ", figure(t.Target), t.Unit) }

// print writes tables that read well on a terminal, and as Markdown.
func (r *report) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	defer w.Flush()
	row := func(cells ...string) { fmt.Fprintf(w, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	header := func(cells ...string) {
		fmt.Fprintln(w)
		row(cells...)
		row(slices.Repeat([]string{"---"}, len(cells))...)
	}
	unlessZero := func(value float64) string {
		if value == 0 {
			return ""
		}
		return figure(value)
	}
	fmt.Fprintf(w, "\n%s\n", r.Machine)
	header("Work", "Median", "Range", "CPU µs each", "Resident MB")
	for _, m := range r.Measurements {
		var spread string
		if len(m.Rounds) > 1 {
			spread = figure(slices.Min(m.Rounds)) + " to " + figure(slices.Max(m.Rounds))
		}
		row(m.Name, figure(m.Median)+" "+m.Unit, spread, unlessZero(m.CPU), unlessZero(m.Memory))
	}
	header("Target", "Goal", "Measured", "")
	for _, t := range r.Targets {
		value, verdict := t.outcome()
		row(t.Name, t.goal(), value, verdict)
	}
	for _, why := range r.Skipped {
		fmt.Fprintf(w, "\nSkipped: %s\n", why)
	}
}

func (r *report) save(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func describeMachine() string {
	field := func(file, pattern string) string {
		text, _ := os.ReadFile(file)
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	return fmt.Sprintf("%d cores of %s, %s kB of memory, Linux %s, %s",
		runtime.NumCPU(), field("/proc/cpuinfo", `model name\s*: (.*)`),
		field("/proc/meminfo", `MemTotal:\s*(\d+)`), field("/proc/sys/kernel/osrelease", `([\d.]+)`), runtime.Version())
}
