"""The supervisor's thread."""

import gc
import resource
import select
import threading
from collections.abc import Callable, Mapping, Sequence

from nacre._audit.event import Sink
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError
from nacre._runner.output import say, start_thread
from nacre._supervisor.settings import Settings, TrippedError

# The network code takes longer to load than a short command takes to run. It is loaded at the
# first connection, or after this long if the policy allows any.
_LOAD_AFTER_MS = 10
_USUAL_GC_THRESHOLD = 700
_DRAIN_SECONDS = 1.0  # a server that never closes must not keep us


def supervise(
    channel: Channel, settings: Settings, links: Mapping[str, str], sinks: Sequence[Sink]
) -> Callable[[], str]:
    """Serve the sandbox's connections in the background. If that ever stops, so does the agent.

    Call the result once the sandbox has ended, so that what it sent last is delivered. It says
    which tripwire went off, if one did.
    """
    serving, tripped = threading.Event(), list[str]()

    def serve() -> None:
        try:
            waiting = select.poll()
            waiting.register(channel, select.POLLIN)
            events = waiting.poll(_LOAD_AFTER_MS if settings.policy.rules else None)
            if any(event & select.POLLHUP for _, event in events):
                return
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            from nacre._supervisor import gate

            gc.freeze()  # or each collection would walk through all that was just imported
            gc.set_threshold(_USUAL_GC_THRESHOLD)
            serving.set()
            gate.serve(channel, settings, links, sinks)
        except TrippedError as error:
            tripped.append(str(error))
        except ChannelError:
            pass  # the command's stream ends too, and the main thread reports that
        except Exception as error:
            say(f"the supervisor failed: {error!r}")
        finally:
            channel.hang_up()

    def drain() -> str:
        if serving.is_set():
            thread.join(_DRAIN_SECONDS)
        return "".join(tripped)

    thread = start_thread(serve)
    return drain
