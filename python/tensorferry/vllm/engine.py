"""The weight transfer backend. A sync waits in host memory until all of it has been verified."""

from collections.abc import Mapping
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

from tensorferry.arrays import to_dtype
from tensorferry.errors import Error, InputError, SyncError
from tensorferry.rollout import TensorSpec
from tensorferry.sync import Receipt, Receiver
from tensorferry.sync.digest import digest_of_all
from tensorferry.sync.transports import is_folder
from tensorferry.view import HfView
from tensorferry.vllm.agreement import Agreement
from tensorferry.vllm.loader import Loader
from tensorferry.vllm.loading import reload, require_forms


@dataclass
class InitInfo(WeightTransferInitInfo):
    """How the workers listen.

    Attributes:
        address: One for each worker, in the order of their ranks. They can all share a folder.
        delta: Keep the last sync in host memory, so that the next can be a delta.
        token: The sender's token.
        certificate: For TLS, the path of the workers' certificate in PEM.
        key: The path of its private key.
        expect: The [shape, dtype] of each tensor by name. By default, those of the loaded model.
    """

    address: str | list[str]
    delta: bool = False
    token: str | None = field(default=None, repr=False)
    certificate: str | None = None
    key: str | None = None
    expect: dict[str, Any] | None = None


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
        given = (init_info.expect or {}).items()
        specs = {name: TensorSpec(tuple(shape), to_dtype(dtype)) for name, (shape, dtype) in given}
        self.expected = specs or self.view_of_model()
        self.receiver = Receiver(
            None if init_info.delta else lambda name, array: None,
            self.own_address(init_info.address),
            expect=list(self.expected),
            hold=True,
            delta=init_info.delta,
            check=self.check,
            token=init_info.token,
            certificate=Path(init_info.certificate).read_bytes() if init_info.certificate else None,
            key=Path(init_info.key).read_bytes() if init_info.key else None,
        )

    def own_address(self, address: str | list[str]) -> str:
        parallel = self.parallel_config
        workers = parallel.world_size
        rank = parallel.data_parallel_index * workers + parallel.rank % workers
        if isinstance(address, str) and (is_folder(address) or parallel.world_size_across_dp == 1):
            return address
        if isinstance(address, str) or len(address) <= max(rank, workers - 1):
            raise InputError("each of vLLM's workers needs an address of its own. Give a list.")
        return address[rank]

    def view_of_model(self) -> HfView:
        loader = get_bound_model_loader(self.model)
        if isinstance(loader, Loader) and loader.view is not None:
            return loader.view
        dtype = "float8_e4m3fn" if self.model_config.quantization else None
        try:
            return HfView(self.model_config.model, dtype=dtype)
        except Error as error:
            raise InputError(
                "the tensors that a sync must hold are not known, so give them as "
                f"`expect`. The engine's model does not show them: {error}"
            ) from None

    def start_weight_update(self) -> None:
        """The old weights serve until `finish_weight_update`."""
        self.verified = None

    def update_weights(self, update_info: dict[str, Any]) -> None:
        """No device takes part, so there is none to wait for."""
        self.receive_weights(self.parse_update_info(update_info))

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self.verified, self.wanted = None, update_info.version
        with Agreement() as self.ranks:
            if self.receiver is None:
                raise InputError("the engine does not listen. Call init_weight_transfer_engine.")
            self.receiver.receive(update_info.timeout)

    def check(self, receipt: Receipt, weights: Mapping[str, np.ndarray]) -> None:
        """Comes before the sender hears that the sync was taken."""
        version = receipt.version
        if self.wanted not in (None, version):
            raise SyncError(f"it is version {version}, and the engine asked for {self.wanted}.")
        require_forms(weights, self.expected, "the sync")
        self.ranks.require(f"version {version} with digest {digest_of_all(receipt.digests)}")
        self.verified = dict(weights)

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
