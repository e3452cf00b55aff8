"""The server: takes one client after another until a session is complete."""

import math
import socket
import warnings
from contextlib import suppress
from typing import Self

import numpy as np

from verigym_core.arguments import positive_integer
from verigym_core.errors import ArgumentError, SimulationError, VeriGymError, VeriGymWarning
from verigym_core.storage import PathLike
from verigym_rddl.server.channel import Channel
from verigym_rddl.server.session import Session
from verigym_rddl.simulation.single import RDDLEnv

_LAST_PORT = 65535
_SECONDS_BETWEEN_LOOKS = 0.1
_LONGEST_COMPLAINT = 1000


class RDDLSimServer:
    """Lets a planner that was written for rddlsim play an RDDL problem over TCP.

    It listens from the moment that it is made. The protocol has no authentication, so choose
    another `host` only on a network that you trust.

    Args:
        domain: As for `make`.
        instance: As for `make`.
        numrounds: How many episodes a session has.
        time: How many seconds a session may take, from the moment that its client connects.
        port: With 0, the system picks a free one.
        seed: Gives each session the same random numbers.
        host: The address to listen on.
        enforce_action_constraints: Whether an action that breaks a precondition is refused.

    Attributes:
        address: The host and the port that it listens on.
        env: The environment that is played.
    """

    def __init__(
        self,
        domain: PathLike,
        instance: PathLike | int | None,
        numrounds: int,
        time: float,
        port: int = 2323,
        seed: int | None = None,
        *,
        host: str = "127.0.0.1",
        enforce_action_constraints: bool = False,
    ) -> None:
        self._rounds = positive_integer("numrounds", numrounds)
        if not (isinstance(time, int | float | np.number) and 0 < time < math.inf):
            raise ArgumentError(f"time must be a positive number of seconds, got {time!r}")
        if positive_integer("port", port, least=0) > _LAST_PORT:
            raise ArgumentError(f"port must be at most {_LAST_PORT}, got {port}")
        self._seconds, self._seed = float(time), seed
        self.env = RDDLEnv(domain, instance, enforce_action_constraints=enforce_action_constraints)
        self.env.reset(seed=seed)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise SimulationError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        self._listener.settimeout(_SECONDS_BETWEEN_LOOKS)
        self.address: tuple[str, int] = self._listener.getsockname()[:2]
        self._client: socket.socket | None = None
        self._is_closed = False

    def run(self) -> list[float]:
        """Serve until one session has played its rounds or used its time, and then close.

        A client that leaves or breaks the protocol is dropped with a warning, and the next one
        starts afresh.

        Returns:
            The discounted return of each round of that session; none if `close` came first.
        """
        number = 0
        with self:
            while connection := self._accept():
                number += 1
                if (returns := self._serve(connection, number)) is not None:
                    return returns
        return []

    def close(self) -> None:
        """Stop listening and drop the client. Another thread may call this to end `run`."""
        self._is_closed = True
        self._listener.close()
        if client := self._client:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> socket.socket | None:
        while not self._is_closed:
            try:
                self._client = self._listener.accept()[0]
            except (TimeoutError, ConnectionError):
                continue
            except OSError:
                if not self._is_closed:
                    raise
            else:
                return self._client
        return None

    def _serve(self, connection: socket.socket, number: int) -> list[float] | None:
        returns = None
        with connection, suppress(OSError):
            channel = Channel(connection, self._seconds)
            self.env.reset(seed=self._seed)
            try:
                returns = Session(self.env, channel, self._rounds, number).run()
            except (VeriGymError, OSError) as error:
                reason = (str(error) or "its time is up")[:_LONGEST_COMPLAINT]
                if not self._is_closed:
                    warnings.warn(f"dropped client {number}: {reason}", VeriGymWarning, 3)
                channel.send("error", reason)
            channel.finish()
        return returns
