"""Notes on adding to an archive. They belong to no run, so they come as warnings."""

from rpx_xr.notes.kind import Kind

KINDS = {
    "seeds_not_replaced": Kind(
        "warning",
        "Old seeds beside their replacements",
        "A seed replaces only the seed with its label, so old seeds stay in "
        "{n_models:count model}: {model:names} keeps {seeds:names}. If they are from another "
        "recipe, they do not belong with the new ones: give the new model a name of its own.",
    ),
    "beside_averaged_seeds": Kind(
        "warning",
        "New seeds beside an average of seeds",
        "{archive} holds the seeds of {model:names} as one average, which counts as one training "
        "beside the new seeds. If the new records include the seeds that were averaged, they count "
        "twice: pass replace=True / --replace.",
    ),
}
