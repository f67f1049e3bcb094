"""Notes that a report adds, since they set a run beside the others of its task."""

from rpx_xr.notes import Kind

KINDS = {
    "poor_in_every_phase": Kind(
        "warning",
        "Φ is high, but the model is poor in every phase",
        lambda best, leader, **_: (
            "Φ is high only in that the model is poor in every phase alike: its best phase's "
            "{measure} is {best:.3g}"
            + (", and the leader's {leader:.3g}." if leader != best else ".")
        ),
    ),
}
