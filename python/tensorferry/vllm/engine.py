"""The weight transfer backend. A sync waits in host memory until all of it has been verified."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.model_executor.model_loader.base_loader import get_bound_model_loader

from tensorferry.errors import Error, InputError, SyncError
from tensorferry.sync import Receiver
from tensorferry.sync.digest import digest_of_all
from tensorferry.view import HfView
from tensorferry.vllm.loader import Loader, shapes_of
from tensorferry.vllm.loading import Shapes, on_every_rank, reload, require_shapes


@dataclass
class InitInfo(WeightTransferInitInfo):
    """How the workers listen.

    Attributes:
        address: One for each worker, in the order of their ranks. They can all share a folder.
        delta: Keep the last sync in host memory, so that the next can be a delta.
        token: The sender's token.
        certificate: For TLS, the path of the workers' certificate in PEM.
        key: The path of its private key.
        expect: The shape of each tensor by name. By default, those of the model that was loaded.
    """

    address: str | list[str]
    delta: bool = False
    token: str | None = field(default=None, repr=False)
    certificate: str | None = None
    key: str | None = None
    expect: dict[str, list[int]] | None = None


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    """The version that must come, if it matters, and the seconds to wait for a sender."""

    version: int | None = None
    timeout: float = 600


class Engine(WeightTransferEngine[InitInfo, UpdateInfo]):
    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    receiver: Receiver | None = None
    verified: dict[str, np.ndarray] | None = None

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self.shutdown()
        self.expected = init_info.expect or self.shapes_of_model()
        self.delta = init_info.delta
        self.arrived: dict[str, np.ndarray] = {}
        self.receiver = Receiver(
            None if self.delta else self.arrived.__setitem__,
            self.own_address(init_info.address),
            expect=list(self.expected),
            hold=True,
            delta=self.delta,
            token=init_info.token,
            certificate=Path(init_info.certificate).read_bytes() if init_info.certificate else None,
            key=Path(init_info.key).read_bytes() if init_info.key else None,
        )

    def own_address(self, address: str | list[str]) -> str:
        parallel = self.parallel_config
        workers = parallel.world_size
        rank = parallel.data_parallel_index * workers + parallel.rank % workers
        if isinstance(address, str) and (
            address.startswith(("file://", "gs://")) or parallel.world_size_across_dp == 1
        ):
            return address
        if isinstance(address, str) or len(address) <= max(rank, workers - 1):
            raise InputError("each of vLLM's workers needs an address of its own. Give a list.")
        return address[rank]

    def shapes_of_model(self) -> Shapes:
        loader = get_bound_model_loader(self.model)
        if isinstance(loader, Loader) and loader.view is not None:
            return shapes_of(loader.view)
        dtype = "float8_e4m3fn" if self.model_config.quantization else None
        try:
            return shapes_of(HfView(self.model_config.model, dtype=dtype))
        except Error as error:
            raise InputError(
                "the tensors that a sync must hold are not known, so give their shapes as "
                f"`expect`. The engine's model does not show them: {error}"
            ) from None

    def start_weight_update(self) -> None:
        """The old weights serve until `finish_weight_update`."""
        self.verified = None

    def update_weights(self, update_info: dict[str, Any]) -> None:
        """No device takes part, so there is none to wait for."""
        self.receive_weights(self.parse_update_info(update_info))

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self.verified = None
        _, self.verified = on_every_rank(lambda: self.receive(update_info), lambda got: got[0])

    def receive(self, update_info: UpdateInfo) -> tuple[str, dict[str, np.ndarray]]:
        if self.receiver is None:
            raise InputError("the engine does not listen. Call init_weight_transfer_engine first.")
        receipt = self.receiver.receive(update_info.timeout)
        weights = dict(self.receiver.weights if self.delta else self.arrived)
        self.arrived.clear()
        if update_info.version is not None:
            self.receiver.require(update_info.version)
        require_shapes({name: x.shape for name, x in weights.items()}, self.expected, "the sync")
        return f"version {receipt.version} ({digest_of_all(receipt.digests)})", weights

    def finish_weight_update(self) -> None:
        weights, self.verified = self.verified, None
        if weights is None:
            raise SyncError("no sync has arrived. Call update_weights before finishing.")
        # In the order of their names, one layer is whole before the next begins.
        reload(self.model, self.model_config, self.device, sorted(weights.items()))

    def shutdown(self) -> None:
        if self.receiver is not None:
            self.receiver.close()
        self.receiver = self.verified = None
