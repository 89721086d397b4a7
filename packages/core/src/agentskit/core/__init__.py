"""The types and contracts that every AgentsKit package meets at, with no dependencies.

Those who write a store or a runtime also use the modules `codec`, `loop`, `redaction`, `steps` and
`threads`.
"""

# `__init__.pyi` lists the public names.
from ._controller import *
from ._errors import *
from ._events import *
from ._messages import *
from ._protocols import *
from ._requests import *
from ._stream import *
