package com.example.classifier;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;

/** The model, with its arena and its threads. Fill `image`, call `run`, and read `scores`. */
public final class Classifier implements AutoCloseable {
    static {
        System.loadLibrary("classifier");
    }

    public final FloatBuffer image = floats(3 * 224 * 224), scores = floats(10);
    private long handle = create();

    public synchronized void run() {
        if (handle == 0) throw new IllegalStateException("the classifier is closed");
        run(handle, image, scores);
    }

    @Override
    public synchronized void close() {
        if (handle != 0) destroy(handle);
        handle = 0;
    }

    /** The scores for a white image, one to a line. */
    public static String scoreWhite() {
        try (Classifier classifier = new Classifier()) {
            while (classifier.image.hasRemaining()) classifier.image.put(1);
            classifier.run();
            StringBuilder text = new StringBuilder();
            while (classifier.scores.hasRemaining()) text.append(classifier.scores.get()).append('\n');
            return text.toString();
        }
    }

    private static FloatBuffer floats(int count) {
        return ByteBuffer.allocateDirect(4 * count).order(ByteOrder.nativeOrder()).asFloatBuffer();
    }

    private static native long create();

    private static native void run(long handle, FloatBuffer image, FloatBuffer scores);

    private static native void destroy(long handle);
}
