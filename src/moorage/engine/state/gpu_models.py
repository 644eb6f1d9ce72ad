"""GPU models in charges. A model that some queue names is a resource, charged beside `nvidia.com/gpu`."""

from moorage.engine.state.node_table import NodeTable
from moorage.engine.state.shapes import Charge
from moorage.model.gpus import GPU, is_model

OTHER_MODELS = ""  # stands for all the models that no queue names


def model_on(node_table: NodeTable, row: int) -> str:
    node = node_table.nodes[row]
    return model if node and (model := node.gpu_model) in node_table.named_models else OTHER_MODELS


def model_in(charge: Charge) -> str:
    """Return the model that the charge names, which is always its last entry."""
    return charge[-1][0] if charge and is_model(charge[-1][0]) else OTHER_MODELS


def without_model(charge: Charge) -> Charge:
    return tuple([item for item in charge if not is_model(item[0])])


def charged_on(node_table: NodeTable, row: int, charge: Charge) -> Charge:
    """Return the charge with its GPUs counted under the node's model too, if a queue names that."""
    if not node_table.named_models:
        return charge
    charge, model = without_model(charge), model_on(node_table, row)
    gpus = dict(charge).get(GPU)
    return (*charge, (model, gpus)) if model and gpus else charge
