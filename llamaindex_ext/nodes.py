"""Passages as LlamaIndex nodes."""

from llama_index.core.schema import NodeRelationship, NodeWithScore, RelatedNodeInfo, TextNode

from porag_integrations import Passage
from porag_integrations.binding import passage_metadata


def to_node(passage: Passage) -> NodeWithScore:
    metadata = passage_metadata(passage)
    bookkeeping = [key for key in metadata if key not in (*passage.metadata, "source", "page", "title")]
    node = TextNode(
        id_=passage.id,
        text=passage.text,
        metadata=metadata,
        start_char_idx=passage.start,
        end_char_idx=passage.end,
        excluded_llm_metadata_keys=bookkeeping,
        excluded_embed_metadata_keys=bookkeeping,
    )
    if passage.source is not None:
        node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=passage.source)
    return NodeWithScore(node=node, score=passage.score)
