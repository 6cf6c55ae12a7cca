import numpy as np
import tensorflow as tf

x = np.random.normal(size=37).astype(tf.bfloat16.as_numpy_dtype)
x.tofile("x.bin")
(x.astype(np.float32) * 3).astype(x.dtype).tofile("expected.bin")
