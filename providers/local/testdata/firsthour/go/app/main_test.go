package main

import (
	"testing"

	"example.com/greet"
)

func TestWord(t *testing.T) {
	if greet.Word != "hello" {
		t.Fail()
	}
}
