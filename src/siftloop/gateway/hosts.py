"""Lets a job through to `sandbox.allow_hosts` and its task's downloads, and reports the rest."""

import re

from yarl import URL

from siftloop.core.errors import Refusal
from siftloop.gateway.session import Session
from siftloop.transport.proxy import AllowedHosts, ForwardProxy, entry_for
from siftloop.transport.public import public_routes

_OTHER_PROTOCOLS = re.compile(r"bedrock[\w.-]*\.(amazonaws\.com|api\.aws)|[\w.-]*aiplatform\.googleapis\.com")


class JobProxy(ForwardProxy):
    def __init__(self, session: Session, hosts: AllowedHosts) -> None:
        super().__init__(session.client, session.secrets.environ)
        self._session, self._hosts = session, hosts

    async def routes(self, url: URL) -> list[URL]:
        if self._hosts.allows(url):
            return [url]
        place, downloads = entry_for(url), self._session.downloads
        is_model = any(entry_for(URL(model.base_url)) == place for model in self._session.models.values())
        if downloads and not is_model:
            if AllowedHosts(downloads.own_hosts).allows(url):
                return [url]
            try:
                if routes := await public_routes(url, downloads.public_hosts, self.environ):
                    return routes
            except OSError as error:
                raise self.unreachable(url) from error
        fix = f'To allow it, add "{place}" to sandbox.allow_hosts.'
        if is_model:
            fix = (
                "The agent must take its model's address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or, "
                'with api = "gemini", GOOGLE_GEMINI_BASE_URL.'
            )
        elif _OTHER_PROTOCOLS.fullmatch(place):
            fix = "The gateway does not serve that protocol. Use the provider's compatible endpoint."
        refusal = Refusal(f"A connection to {place} was blocked. {fix}", 403)
        self._session.refuse(place, refusal)
        raise refusal

    def unreachable(self, url: URL) -> Refusal:
        self._session.warn(message := f"The allowed host {url.host} could not be reached.")
        return Refusal(message, 502)
