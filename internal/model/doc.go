// Package model defines the mesh's records and the transitions between their states.
//
// Nothing here does I/O or reads the clock: a function that needs the time is given it.
// So every rule can be tested with plain values.
//
// A transition is a method that changes a record in place. It is meant to run inside a
// compare-and-swap, and returns [kv.ErrUnchanged] if there is nothing to write.
// [Environment.Next] is the one place that decides what an environment needs.
//
// The JSON names of the records are the stored format. Released data must keep opening,
// so a field can be renamed in Go but not in its tag.
package model
