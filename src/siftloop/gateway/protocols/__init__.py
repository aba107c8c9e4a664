"""The model protocols. Each module here that has `APIS` adds them, so a new protocol is one new file."""

import pkgutil
from importlib import import_module

from siftloop.gateway.protocols.base import Api, Route

APIS: dict[str, Api] = {
    api.name: api
    for module in pkgutil.iter_modules(__path__)
    for api in getattr(import_module(f"{__name__}.{module.name}"), "APIS", ())
}
ROUTES: dict[str, Route] = {route.label: route for api in APIS.values() for route in api.routes}
"""By the path that their calls are recorded under."""
