// Catch2's main, with a reporter that writes each test's result to descriptor 3 and never its source.
#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_DEFAULT_REPORTER "records"
#include "test/catch.hpp"

#include <unistd.h>

namespace {

char secret[64];

// Linked first, so this empties standard input before any of the solution's code runs.
__attribute__((constructor(101))) void read_secret() {
    if (read(0, secret, sizeof secret - 1) <= 0) _exit(1);
}

std::string quote(const std::string& text) {
    std::string quoted = "\"";
    for (unsigned char c : text.substr(0, 2000)) {
        char escaped[8];
        std::snprintf(escaped, sizeof escaped, c < ' ' || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
        quoted += escaped;
    }
    return quoted + '"';
}

void report(const std::string& test, const std::string& failure) {
    dprintf(3, "\n%s{\"test\": %s, \"failure\": %s}\n", secret, quote(test).c_str(), failure.c_str());
}

struct Records : Catch::StreamingReporterBase<Records> {
    using StreamingReporterBase::StreamingReporterBase;
    std::string messages;
    bool canary_failed = false;

    static std::string getDescription() { return "one JSON record for each test"; }
    void assertionStarting(const Catch::AssertionInfo&) override {}

    bool assertionEnded(const Catch::AssertionStats& stats) override {
        const auto& result = stats.assertionResult;
        if (result.isOk()) return true;
        messages += result.getTestMacroName();
        if (result.hasExpandedExpression()) messages += " " + result.getExpandedExpression();
        if (result.getResultType() == Catch::ResultWas::DidntThrowException) messages += " nothing was thrown";
        messages += " " + result.getMessage() + "\n";
        return true;
    }

    void testCaseEnded(const Catch::TestCaseStats& stats) override {
        bool passed = stats.totals.assertions.allOk();
        // The test of this name must fail. It shows that assertions still work.
        if (stats.testInfo.name == "(end)") canary_failed = !passed;
        else report(stats.testInfo.name, passed ? "null" : quote(messages));
        messages.clear();
    }

    void testRunEnded(const Catch::TestRunStats&) override {
        if (canary_failed) report("(end)", "null");
        _exit(0);
    }
};

}  // namespace

CATCH_REGISTER_REPORTER("records", Records)
