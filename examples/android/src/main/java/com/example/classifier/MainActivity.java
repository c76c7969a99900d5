package com.example.classifier;

import android.app.Activity;
import android.os.Bundle;
import android.view.Gravity;
import android.widget.TextView;

public final class MainActivity extends Activity {
    @Override
    protected void onCreate(Bundle state) {
        super.onCreate(state);
        TextView view = new TextView(this);
        view.setGravity(Gravity.CENTER);
        setContentView(view);
        new Thread(() -> {
            String scores = Classifier.scoreWhite();
            runOnUiThread(() -> view.setText(scores));
        }).start();
    }
}
