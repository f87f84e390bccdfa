import numpy as np
import pytest

from tests.training.samples import BRIEF, create_stack_graph, format_settings, load_weights, write_json_lines


def test_fasttext_vectors_load_from_bin_and_vec_files(cli, stacks, tmp_path):
    fasttext = pytest.importorskip("fasttext")
    (tmp_path / "text").write_text("a crate is stacked on a pallet beside the lamp\n" * 200)
    vectors = fasttext.train_unsupervised(str(tmp_path / "text"), dim=12, bucket=100, thread=12, verbose=0)
    vectors.save_model(str(tmp_path / "words.bin"))
    lines = [f"{word} {' '.join(map(str, vectors[word]))} " for word in vectors.words]
    (tmp_path / "words.vec").write_text("\r\n".join([f"{len(lines)} 12", *lines, ""]), encoding="utf-8-sig")

    for suffix in ("bin", "vec"):
        settings = format_settings(word_vectors=tmp_path / f"words.{suffix}", scorer="matching")
        cli("train", stacks, "-o", tmp_path / suffix, *BRIEF, *settings)
        saved = load_weights(tmp_path / suffix)["relations.label_embeddings"]
        np.testing.assert_allclose(saved[0], vectors["crate"] / np.linalg.norm(vectors["crate"]), atol=1e-5)

    dataset = write_json_lines(tmp_path / "drums.jsonl", [create_stack_graph(1, ("drum", "pallet"))])
    assert "no vector for 'drum'" in cli("train", dataset, "-o", tmp_path / "run", *settings, status=1).err


def test_text_embedding_is_independent_of_the_other_texts_in_its_batch():
    from sgtool.models.text_encoder import encode_text, load_owl_vit_text_encoder

    encoder = load_owl_vit_text_encoder(None)
    np.testing.assert_array_equal(
        encode_text(*encoder, ["on"])[0], encode_text(*encoder, ["on", "on top of"])[0]
    )
