"""Resolve the ticket on standard input, in the repository in the current folder."""

import sys

from anthropic import Anthropic
from coder.loop import resolve
from coder.scout import likely_files

client, ticket = Anthropic(), sys.stdin.read()
print(resolve(client, ticket, likely_files(client, ticket)))
