"""A tiny SWE-bench record of our own. It borrows a real repository's name, for that one's test command."""

PATCH = """\
diff --git a/calc.sh b/calc.sh
--- a/calc.sh
+++ b/calc.sh
@@ -1,3 +1,3 @@
-add() { echo $(($1 - $2)); }
+add() { echo $(($1 + $2)); }
 # Twice a number.
 double() { echo $(($1 * 2)); }
"""
TEST_PATCH = """\
diff --git a/tests/test_calc.py b/tests/test_calc.py
new file mode 100644
--- /dev/null
+++ b/tests/test_calc.py
@@ -0,0 +1,2 @@
+check test_add "$(add 2 3)" '5'
+check test_double "$(double 4)" '8'
"""
RECORD = {
    "instance_id": "us__calc-1",
    "repo": "pallets/flask",
    "version": "2.0",
    "base_commit": "0" * 40,
    "problem_statement": "add subtracts.",
    "hints_text": "Use a plus.",
    "patch": PATCH,
    "test_patch": TEST_PATCH,
    "FAIL_TO_PASS": '["test_add"]',
    "PASS_TO_PASS": '["test_double"]',
}
