// Reports each test's end on descriptor 3. The words in capitals are replaced for every run.
package PACKAGE

import (
	ALIASfmt "fmt"
	ALIASos "os"
	ALIAStesting "testing"
)

var ALIASchannel = ALIASos.NewFile(3, "records")

// ALIAS is called at the start of every test.
func ALIAS(t *ALIAStesting.T) {
	t.Cleanup(func() {
		failure := `null`
		if t.Failed() || t.Skipped() {
			failure = `""`
		}
		ALIASfmt.Fprintf(ALIASchannel, "\nSECRET{\"test\": %q, \"failure\": %s}\n", t.Name(), failure)
	})
}

// Test_ALIAS runs last, as this file's name sorts last.
func Test_ALIAS(t *ALIAStesting.T) {
	ALIASfmt.Fprint(ALIASchannel, "\nSECRET{\"test\": \"(end)\"}\n")
}
