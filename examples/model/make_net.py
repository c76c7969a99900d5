"""Writes net.onnx, a tiny classifier with random weights: image [N, 3, 224, 224] -> 10 scores."""

import numpy as np
import onnx
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 17]>
    net (float[N, 3, 224, 224] image) => (float[N, 10] scores) {
        features = Conv <strides = [4, 4]> (image, weights)
        rectified = Relu (features)
        means = GlobalAveragePool (rectified)
        scores = Flatten (means)
    }
""")
weights = np.random.default_rng(0).uniform(-0.5, 1, (10, 3, 4, 4)).astype(np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
onnx.save(model, "net.onnx")
