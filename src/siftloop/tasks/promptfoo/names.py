"""The names of promptfoo's assertions, as of its release 0.126."""

CONTAINING = {f"{case}contains{mode}" for case in ("", "i") for mode in ("", "-any", "-all")}
SCRIPTS = {"python", "javascript"}
MODEL_GRADED = {"llm-rubric", "g-eval", "model-graded-closedqa", "factuality", "model-graded-factuality"}
SUPPORTED = (
    CONTAINING | SCRIPTS | MODEL_GRADED | {"equals", "starts-with", "regex", "is-json", "contains-json"}
)
SUPPORTED |= {"levenshtein", "word-count", "cost", "latency"}
_OTHERS = """agent-rubric answer-relevance bleu classifier contains-html contains-sql contains-xml
context-faithfulness context-recall context-relevance conversation-relevance finish-reason gleu
guardrails is-html is-refusal is-sql is-valid-function-call is-valid-openai-function-call
is-valid-openai-tools-call is-xml meteor moderation perplexity perplexity-score pi rouge-l rouge-n
rouge-s ruby search-rubric similar skill-used tool-call-f1 trace-error-spans trace-span-count
trace-span-duration trajectory webhook"""
TYPES = SUPPORTED | set(_OTHERS.split())
"""In a CSV cell, these mark an assertion, so that an unsupported one cannot pass for expected text."""
