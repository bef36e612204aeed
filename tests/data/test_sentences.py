import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlnlg.data.sentences import ends_in_stop, split_sentences
from rlnlg.data.words import words


@pytest.mark.parametrize(
    "sentences",
    [
        ["The dog ran.", "Did the cat sit?", "Yes!", "No final stop"],
        ["the dog ran.", "the cat sat."],
        ["the dog saw Bob .", "the cat sat ."],
        ["who ran ?", "the dog , police said .", "20 cats sat ."],
        ["Dr. Smith met Mrs. Jones, e.g. Ann, on Jan. 5 at No. 10.", "She said no.", "Bob left."],
        ["J. K. Rowling and J. A. Smith paid $3.50 at example.com.", "So did I.", "Then we left."],
        ["The U.S. Army left the U.K.", "It joined Acme Inc. in May."],
        ["mr . smith left the u.s. on monday .", "he chose plan b .", "it failed ."],
        ['He said "Go home."', "(She went.)", "“Why?” he asked.", "Yahoo! is a firm."],
        ['he said " go home . "', '" no , " she said .', "( she stayed . )", "he left ."],
        ["he said ' go home . '", "she said `` no . ''", "he left ."],
        ['told to " come on down ! " on the show , he did .'],
        ["He waited... and waited...", "Nobody came?!", "Nobody."],
        ["1. Mix it.", "2. Bake it. ..."],
        ["यह घर है।", "वह कौन है?", "राम।"],
        ["Am 5. Juni kam sie an.", "Im 18. Jahrhundert war der Ort bzw. das Dorf klein.", "Es kostet 2 Mio. Euro."],
        ["He turned 19.", "Paris was next.", "It fell in 1944.", "Mai Lin agreed."],
        ["เมื่อวานนี้อากาศร้อนมาก", "เด็กนักเรียนไปว่ายน้ำที่สระ", "ตอนเย็นทุกคนกลับบ้าน"],
        ["Ask on Yahoo.Com about System.Console.Write() in ASP.NET today."],
    ],
    ids=lambda sentences: sentences[0],
)
def test_prose_is_cut_between_its_sentences(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["The ferry sank on Monday.", "Nine cars were lost.", '"It was quick," a sailor said.', "I saw it in 1990."],
        ['She said: "We are safe."', "Who pays?", "Mr.Smith will pay £3.5m.", "A claim is due."],
        ["今天下雨.", "他来了!", "我们走吧"],
    ],
    ids=range(3),
)
def test_a_stop_needs_no_space_where_paragraphs_were_joined(sentences):
    assert split_sentences("".join(sentences)) == sentences


@pytest.mark.parametrize(("line", "ends"), [('he said " no . "', True), ('He said "No."', True), ('a . " no "', False)])
def test_a_quote_mark_after_a_stop_may_stand_apart(line, ends):
    assert ends_in_stop(line) == ends


def test_wide_stops_need_no_space():
    assert split_sentences("今天下雨。他说：「好！」走吧") == ["今天下雨。", "他说：「好！」", "走吧"]


def test_lines_are_sentences_and_are_not_cut_further():
    assert split_sentences("One. Two.\r\n\n three ") == ["One. Two.", "three"]


def test_surrounding_line_breaks_do_not_make_lines():
    assert split_sentences("\nOne. Two.\n") == ["One.", "Two."]


def test_blank_text_has_no_sentences():
    assert split_sentences(" \n ") == []


@given(st.lists(st.sampled_from([*" .!?。\"'),\n", " ", ". ", "Dr", "a", "The", "cat", "3", "猫"]), max_size=40))
def test_no_character_is_lost_and_no_word_is_cut(pieces):
    text = "".join(pieces)
    sentences = split_sentences(text)
    assert "".join("".join(sentences).split()) == "".join(text.split())
    assert split_sentences(text, 2) == sentences[:2]
    assert all(sentence and sentence == sentence.strip() and sentence in text for sentence in sentences)
    assert [word for sentence in sentences for word in words(sentence)] == words(text)
