package greeter

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestGreets(t *testing.T) {
	if got := Greet("Ada"); !cmp.Equal(got, "Hello, Ada") {
		t.Errorf("got %q", got)
	}
}
