"""Call the kernels of a ringd daemon, with NumPy arrays.

search = ringd.connect().kernel("search")
print(search.query(vector=v, k=10).ids)
"""

from ringd import _native
from ringd._admin import Admin as Admin
from ringd._connection import Connection as Connection
from ringd._connection import connect as connect
from ringd._errors import *  # noqa: F403
from ringd._kernel import Future as Future
from ringd._kernel import Kernel as Kernel
from ringd._kernel import Message as Message
from ringd._reply import Reply as Reply
from ringd._topics import Event as Event
from ringd._topics import Subscription as Subscription
from ringd._topics import subscribe as subscribe

__version__: str = _native.version
