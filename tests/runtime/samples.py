import sgtool
from sgtool import SceneGraph, SceneObject

COFFEE_BOXES = SceneGraph(
    objects=[SceneObject("cup", (170, 17, 412, 305)), SceneObject("table", (0, 0, 600, 400))], relations=[]
)


def load_batched_model(model=None, **options):
    """Load a model that runs as on a GPU, in batches through torch, but on the CPU in float32."""
    loaded = sgtool.load_model(model, device="cpu", **options)
    loaded.device = "cpu:0"  # only the name "cpu" selects ONNX Runtime
    return loaded


def create_crowd(object_count):
    objects = [SceneObject("person", (5 * index, 10, 5 * index + 40, 90)) for index in range(object_count)]
    return SceneGraph(width=600, height=400, objects=objects, relations=[])
