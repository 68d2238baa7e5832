import numpy as np
import soundfile

from tests.support.page_data import write_model, write_sound

write_model("plant.rnn")
write_sound("input.wav")
sound, rate = soundfile.read("input.wav")
soundfile.write("target.wav", 0.5 * np.tanh(4 * sound), rate)

# The plant settles at tanh(u / 4), with its pole at 0.8.
SETTLES = """
int main(void) {
    plant_real y = 0;
    start();
    for (int k = 0; k < 200; k++) y = on_sample(%s);
    return !(y > %s && y < %s);
}"""
PREDICTS_BY_ITS_JACOBIANS = """
int main(void) {
    plant_state state;
    plant_linear linear;
    plant_real u = 2, y;
    plant_reset(&state);
    linearize_here(&state, &u, &linear);
    plant_step(&state, &u, &y);
    return !(linear.y[0] - y < 1e-9 && y - linear.y[0] < 1e-9);
}"""
LOOKS_AHEAD = """
int main(void) {
    static plant_learner learner;
    plant_real u = 2, measured = 0.6f, y;
    plant_learner_reset(&learner);
    for (int k = 0; k < 200; k++) plant_learn(&learner, &u, &measured, &y);
    y = look_ahead(&learner, u, 50);
    return !(y > 0.57f && y < 0.63f);
}"""
CALLERS = [
    SETTLES % ("2", "0.41f", "0.51f"),
    PREDICTS_BY_ITS_JACOBIANS,
    SETTLES % ("2, 0.6f", "0.57f", "0.63f"),  # it learns that the plant has changed
    LOOKS_AHEAD,
]
REPLACE = {"--time-limit 35": "--time-limit 1"}
