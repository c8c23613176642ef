"""PyTorch operators, for `torch.compile` and CUDA graphs, and an EmbeddingBag keyed by raw ids.

`get`, `pool`, `scan` and `topk` mean what hotkeel's own do, and call `torch.ops.hotkeel.*`. An operator names its table
by a number, which is good in this process for as long as the table is open. A table's rows have no gradient.
"""

import secrets
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

import hotkeel
from hotkeel import _arguments, _dtypes, _scan, _table
from hotkeel._table import Table

__all__ = ["EmbeddingBag", "get", "pool", "scan", "topk"]

# An exported graph may be loaded by another process, where its table's number would mean another table, so it has this
# added. Other graphs do not, so that PyTorch's cache of compiled code serves the next run too.
_SERIALS = 1 << 32
_PROCESS_MARK = (1 + secrets.randbits(30)) * _SERIALS


def _describe(table: Table) -> tuple[int, int, bool, torch.dtype]:
    """All that decides a result's shape is among an operator's arguments, since compiled graphs are cached by those."""
    if table.dtype == "bytes" or table.key == "bytes":
        raise TypeError("the table has bytes keys or rows; expected numbers, which a tensor can hold")
    mark = _PROCESS_MARK if torch.compiler.is_exporting() or torch.jit.is_tracing() else 0
    return table._serial + mark, table.dim or 0, table.key == "pair", getattr(torch, table.dtype)


def _find(serial: int, *description: object) -> Table:
    table = _table.by_serial.get(serial if serial < _SERIALS else serial - _PROCESS_MARK)
    if table is None or _describe(table)[1:] != description:
        raise hotkeel.Error("the table is closed, or belongs to another process")
    return table


def _new_rows(keys: Tensor, batch: tuple[int, ...], dim: int, dtype: torch.dtype) -> Tensor:
    return keys.new_empty((*batch, dim) if dim else batch, dtype=dtype)


@torch.library.custom_op("hotkeel::get", mutates_args=())
def _get(
    keys: Tensor, table: int, dim: int, pairs: bool, dtype: torch.dtype, default: int | float | bool
) -> tuple[Tensor, Tensor]:
    return _find(table, dim, pairs, dtype).get(keys, default)


@_get.register_fake
def _(keys: Tensor, table: int, dim: int, pairs: bool, dtype: torch.dtype, default: float) -> tuple[Tensor, Tensor]:
    batch = keys.shape[:-1] if pairs else keys.shape
    return _new_rows(keys, batch, dim, dtype), keys.new_empty(batch, dtype=torch.bool)


@torch.library.custom_op("hotkeel::pool", mutates_args=())
def _pool(
    keys: Tensor,
    table: int,
    dim: int,
    pairs: bool,
    dtype: torch.dtype,
    offsets: Tensor | None,
    op: str,
    weights: Tensor | None,
    padding: int | None,
    with_found: bool,
) -> tuple[Tensor, Tensor]:
    source = _find(table, dim, pairs, dtype)
    weights = None if weights is None else weights.detach()
    if padding is not None and source.key == "uint64":
        padding %= 1 << 64
    result = source.pool(keys, offsets, op, weights, None, with_found, padding=padding)
    return result if with_found else (result, keys.new_empty(0, dtype=torch.bool))


@_pool.register_fake
def _(
    keys: Tensor,
    table: int,
    dim: int,
    pairs: bool,
    dtype: torch.dtype,
    offsets: Tensor | None,
    op: str,
    weights: Tensor | None,
    padding: int | None,
    with_found: bool,
) -> tuple[Tensor, Tensor]:
    batch = keys.shape[:-1] if pairs else keys.shape
    bags = batch[:-1] if offsets is None else (offsets.shape[0] - 1,)
    return _new_rows(keys, bags, dim, dtype), keys.new_empty(batch if with_found else 0, dtype=torch.bool)


@torch.library.custom_op("hotkeel::scan", mutates_args=())
def _scan_op(
    x: Tensor,
    op: str,
    exclusive: bool,
    reverse: bool,
    offsets: Tensor | None,
    heads: Tensor | None,
    dtype: torch.dtype | None,
    axis: int | None,
) -> Tensor:
    return hotkeel.scan(x.detach(), op, exclusive, reverse, offsets, heads, dtype, axis=axis)


@_scan_op.register_fake
def _(
    x: Tensor,
    op: str,
    exclusive: bool,
    reverse: bool,
    offsets: Tensor | None,
    heads: Tensor | None,
    dtype: torch.dtype | None,
    axis: int | None,
) -> Tensor:
    return x.new_empty(x.shape, dtype=getattr(torch, _scan.scan_dtype(_dtypes.name_of(x.dtype), op, dtype)))


def _keep_scan(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.op, ctx.exclusive, ctx.reverse, offsets, heads, _, ctx.axis = inputs
    ctx.dtype = x.dtype
    ctx.save_for_backward(offsets, heads)


def _scan_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.op != "sum":
        raise NotImplementedError(f"a scan by {ctx.op} has no gradient; only a sum has")
    offsets, heads = ctx.saved_tensors
    sums = _scan_op(gradient, "sum", ctx.exclusive, not ctx.reverse, offsets, heads, None, ctx.axis)
    return sums.to(ctx.dtype), *[None] * 7


_scan_op.register_autograd(_scan_backward, setup_context=_keep_scan)


@torch.library.custom_op("hotkeel::topk", mutates_args=())
def _topk(
    x: Tensor, k: int, largest: bool, sorted: bool, lengths: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor, Tensor]:
    return hotkeel.topk(x.detach(), k, largest, sorted, lengths, offsets)


@_topk.register_fake
def _(
    x: Tensor, k: int, largest: bool, sorted: bool, lengths: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:-1], k) if offsets is None else (offsets.shape[0] - 1, k)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _keep_topk(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.shape = inputs[0].shape
    ctx.save_for_backward(output[1], inputs[5])


def _topk_backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    indices, offsets = ctx.saved_tensors
    length = ctx.shape[-1]
    places = indices if offsets is None else indices + offsets[:-1, None].to(indices.device)
    places = places.masked_fill(indices < 0, length)  # Padding goes to a spare place at the end.
    if offsets is not None:
        places, gradient = places.flatten(), gradient.flatten()
    return gradient.new_zeros((*ctx.shape[:-1], length + 1)).scatter(-1, places, gradient)[..., :length], *[None] * 5


_topk.register_autograd(_topk_backward, setup_context=_keep_topk)


def get(table: Table, keys: Tensor, default: float = 0) -> tuple[Tensor, Tensor]:
    """`Table.get` as an operator: gives `rows, found`."""
    rows, found = _get(keys, *_describe(table), default)
    return rows, found


def pool(
    table: Table,
    keys: Tensor,
    offsets: Tensor | None = None,
    op: str = "sum",
    weights: Tensor | None = None,
    *,
    return_found: bool = False,
    padding: int | None = None,
) -> Any:
    """`Table.pool` as an operator."""
    if padding is not None and table.key == "uint64":
        if not 0 <= padding < 1 << 64:
            raise ValueError(f"padding is {padding}; expected a uint64 key")
        padding -= padding >> 63 << 64  # An operator's integers are signed.
    pooled, found = _pool(keys, *_describe(table), offsets, op, weights, padding, return_found)
    return (pooled, found) if return_found else pooled


def scan(
    x: Tensor,
    op: str = "sum",
    exclusive: bool = False,
    reverse: bool = False,
    offsets: Tensor | None = None,
    heads: Tensor | None = None,
    dtype: torch.dtype | None = None,
    *,
    axis: int | None = None,
) -> Tensor:
    """`hotkeel.scan` as an operator. A sum has a gradient."""
    return _scan_op(x, op, exclusive, reverse, offsets, heads, dtype, axis)


def topk(
    x: Tensor,
    k: int,
    largest: bool = True,
    sorted: bool = True,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`hotkeel.topk` as an operator: gives `values, indices`. The values have a gradient."""
    values, indices = _topk(x, k, largest, sorted, lengths, offsets)
    return values, indices


class EmbeddingBag(torch.nn.Module):
    """`torch.nn.EmbeddingBag` for inference, over a table keyed by raw 64-bit ids. An id with no row is skipped.

    The arguments and defaults are PyTorch's. The first may be a `hotkeel.Table` instead, which the module then shares.
    Otherwise `table` starts empty, with room for `num_embeddings` ids, or with `_weight` as the rows of ids 0, 1, ...
    `scale_grad_by_freq` and `sparse` concern training and do nothing; `max_norm` must be None.

    The rows are in `state_dict`. The table keeps its device and dtype through `to`, and takes ids from the host too.
    """

    def __init__(
        self,
        num_embeddings: int | Table,
        embedding_dim: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if max_norm is not None:
            raise ValueError("max_norm is given; expected None, since a lookup changes no row: store rows with renorm")
        _arguments.choice(mode, "mode", ("sum", "mean", "max"))
        if isinstance(num_embeddings, Table):
            if embedding_dim not in (None, num_embeddings.dim) or any(v is not None for v in (_weight, device, dtype)):
                raise ValueError("a table is given; expected no embedding_dim, _weight, device or dtype of its own")
            self.table = num_embeddings
        else:
            self.table = _new_table(num_embeddings, embedding_dim, _weight, device, dtype)
            if _weight is not None and padding_idx is not None and -num_embeddings <= padding_idx < 0:
                padding_idx += num_embeddings
        if self.table.key not in ("int64", "uint64") or self.table.dtype not in _dtypes.FLOATS or not self.table.dim:
            raise TypeError(f"the table is {self.table!r}; expected integer keys, and float rows with a dim")
        self.num_embeddings = None if isinstance(num_embeddings, Table) else num_embeddings
        self.embedding_dim, self.mode = self.table.dim, mode
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.include_last_offset, self.padding_idx = include_last_offset, padding_idx

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        *,
        ids: Tensor | None = None,
    ) -> Self:
        """A module on the device of `embeddings`, with a copy of its rows under `ids`, or under 0, 1, ..."""
        if not freeze:
            raise ValueError("freeze is False; expected True, since a table's rows have no gradient")
        if embeddings.dim() != 2:
            raise ValueError(f"embeddings has shape {tuple(embeddings.shape)}; expected two axes")
        count, dim = embeddings.shape
        weight = embeddings if ids is None else None
        module = cls(
            count,
            dim,
            max_norm,
            norm_type,
            scale_grad_by_freq,
            mode,
            sparse,
            weight,
            include_last_offset,
            padding_idx,
            embeddings.device,
            embeddings.dtype,
        )
        if ids is not None:
            module.table.put(ids, embeddings.detach())
            module.table.sync()
        return module

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        """One row for each bag: each row of a 2-D or jagged `input`, or each start in `offsets` of a 1-D one."""
        if input.dim() != (2 if offsets is None else 1):
            raise ValueError(f"input has {input.dim()} axes; expected two with no offsets, or one with them")
        if per_sample_weights is not None and self.mode != "sum":
            raise NotImplementedError(f"per_sample_weights is given, but mode is {self.mode!r}; expected sum")
        if input.is_nested:
            if input.layout != torch.jagged or input.lengths() is not None:
                raise ValueError("input is nested; expected the jagged layout, and contiguous")
            if per_sample_weights is not None:
                if not per_sample_weights.is_nested or per_sample_weights.shape != input.shape:
                    raise ValueError("input is nested; expected per_sample_weights to be, with the same offsets")
                per_sample_weights = per_sample_weights.values()
            input, offsets = input.values(), input.offsets()
        elif offsets is not None and not self.include_last_offset:
            offsets = torch.nn.functional.pad(offsets, (0, 1), value=input.shape[0])
        return pool(self.table, input, offsets, self.mode, per_sample_weights, padding=self.padding_idx)

    def get_extra_state(self) -> dict[str, Tensor]:
        ids, rows = self.table.items(like=torch.empty(0))
        return {"ids": ids, "rows": rows}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        """Whatever can be wrong with the state is found before a row changes."""
        ids, rows = state["ids"].cpu(), state["rows"].detach().to("cpu", getattr(torch, self.table.dtype))
        if ids.dim() != 1 or rows.shape != (len(ids), self.embedding_dim):
            raise ValueError(
                f"the state has ids of shape {tuple(ids.shape)} and rows of shape {tuple(rows.shape)}; "
                f"expected a row of {self.embedding_dim} for each id"
            )
        if len(ids) > (self.table.capacity or len(ids)):
            raise ValueError(f"the state has {len(ids)} rows; expected at most the capacity, {self.table.capacity}")
        kept = ids.numpy()[self.table.contains(ids.numpy())].astype(self.table.key)
        self.table.reserve(len(ids))
        self.table.delete(np.setdiff1d(self.table.items()[0], kept))
        self.table.put(ids, rows)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Also takes the state of a `torch.nn.EmbeddingBag`, as the rows of ids 0, 1, ..."""
        if f"{prefix}weight" in state and f"{prefix}_extra_state" not in state:
            rows = state.pop(f"{prefix}weight")
            state[f"{prefix}_extra_state"] = {"ids": torch.arange(len(rows), device="cpu"), "rows": rows}
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"{self.table!r}, mode={self.mode!r}"


def _new_table(count: int, dim: int | None, weight: Tensor | None, device: Any, dtype: torch.dtype | None) -> Table:
    shape = (_arguments.count(count, "num_embeddings"), _arguments.count(dim, "embedding_dim", least=1))
    if weight is not None:
        if weight.shape != shape:
            raise ValueError(f"_weight has shape {tuple(weight.shape)}; expected {shape}")
        device, dtype = weight.device if device is None else device, dtype or weight.dtype
    table = Table(dim, dtype or torch.get_default_dtype(), device="auto" if device is None else torch.device(device))
    table.reserve(count)
    if weight is not None:
        rows = weight.detach() if table.device != "cpu" else weight.detach().cpu()
        table.put(torch.arange(count, device=rows.device), rows)
        table.sync()
    return table
