"""The off-the-shelf coding agents: which files steer each one, and how it is run unattended."""

from dataclasses import dataclass
from typing import Literal

CliName = Literal["claude-code", "codex", "gemini-cli"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cli:
    title: str
    program: str
    package: str
    """On npm."""
    api: str
    key_variable: str
    overlay: tuple[str, ...]
    """Its main file of instructions comes first."""
    script: str
    """For sh, with the program as "$@". It writes the tool's user-level settings, and then becomes the tool.

    `$SIFTLOOP_EVIDENCE` is set for an improver, and `$SIFTLOOP_PLAIN` where the workspace's instructions are
    text to be edited and must not be followed. The tool's own sandbox and questions are off, since it runs
    in ours, and so is its web search, whose cost has no bound.
    """


# Its ids go into every request. Fixed ones let a repeated call be recognised.
_CLAUDE_CODE = """\
export CLAUDE_CONFIG_DIR="$HOME/.claude" CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 IS_SANDBOX=1
for size in HAIKU SONNET OPUS FABLE; do
    name=ANTHROPIC_DEFAULT_${size}_MODEL
    printenv $name >/dev/null || export $name="$SIFTLOOP_MODEL"
done
[ "$SIFTLOOP_EVIDENCE" ] && export BASH_DEFAULT_TIMEOUT_MS="${BASH_DEFAULT_TIMEOUT_MS:-3600000}"
mkdir -p "$CLAUDE_CONFIG_DIR"
printf '{"userID": "%064d"}' 0 >"$CLAUDE_CONFIG_DIR/.claude.json"
exec "$@" --print --model "$SIFTLOOP_MODEL" --dangerously-skip-permissions --no-session-persistence \\
    --session-id 00000000-0000-4000-8000-000000000000 --settings '{"sandbox": {"enabled": false}}' \\
    ${SIFTLOOP_PLAIN:+--setting-sources user} --disallowedTools WebSearch
"""

# A login shell would reset the PATH, and lose the task's toolchain and siftloop-try.
_CODEX = """\
export CODEX_HOME="$HOME/.codex"
mkdir -p "$CODEX_HOME"
[ "$SIFTLOOP_PLAIN" ] && trust=untrusted || trust=trusted
cat >"$CODEX_HOME/config.toml" <<END
model_provider = "siftloop"
allow_login_shell = false
check_for_update_on_startup = false
analytics.enabled = false
features = { plugins = false, apps = false }
${SIFTLOOP_PLAIN:+project_doc_max_bytes = 0}
model_providers.siftloop = { name = "siftloop", base_url = "$OPENAI_BASE_URL", env_key = "OPENAI_API_KEY" }
projects."$(pwd -P)".trust_level = "$trust"
END
[ $trust = trusted ] && grep -qs hooks .codex/hooks.json .codex/config.toml && has_hooks=1
exec "$@" exec --model "$SIFTLOOP_MODEL" --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox \\
    ${has_hooks:+--dangerously-bypass-hook-trust} -c web_search=disabled -
"""

# With several threads reading files, it lists its skills in an order that changes from one start to the next.
_GEMINI_CLI = """\
export GEMINI_CLI_HOME="$HOME" GEMINI_CLI_TRUST_WORKSPACE=true
export GEMINI_CLI_NO_RELAUNCH=true GEMINI_SANDBOX=false UV_THREADPOOL_SIZE=1
unset GOOGLE_API_KEY
mkdir -p "$HOME/.gemini"
[ "$SIFTLOOP_PLAIN" ] && plain='"hooksConfig": {"enabled": false},'
[ "$SIFTLOOP_EVIDENCE" ] && patience='"shell": {"inactivityTimeout": 3600},'
cat >"$HOME/.gemini/settings.json" <<END
{
    $plain
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    "privacy": {"usageStatisticsEnabled": false},
    "tools": {$patience "exclude": ["google_web_search", "web_fetch"]}
}
END
exec "$@" --model "$SIFTLOOP_MODEL" --approval-mode yolo \\
    ${SIFTLOOP_EVIDENCE:+--include-directories "$SIFTLOOP_EVIDENCE,${TMPDIR:-/tmp}"}
"""

CLIS: dict[CliName, Cli] = {
    "claude-code": Cli(
        title="Claude Code",
        program="claude",
        package="@anthropic-ai/claude-code",
        api="anthropic",
        key_variable="ANTHROPIC_API_KEY",
        overlay=("CLAUDE.md", "AGENTS.md", ".claude/**"),
        script=_CLAUDE_CODE,
    ),
    "codex": Cli(
        title="Codex",
        program="codex",
        package="@openai/codex",
        api="openai",
        key_variable="OPENAI_API_KEY",
        overlay=("AGENTS.md", ".codex/**", ".agents/**"),
        script=_CODEX,
    ),
    "gemini-cli": Cli(
        title="Gemini CLI",
        program="gemini",
        package="@google/gemini-cli",
        api="gemini",
        key_variable="GEMINI_API_KEY",
        overlay=("GEMINI.md", "AGENTS.md", ".gemini/**", ".agents/**"),
        script=_GEMINI_CLI,
    ),
}
