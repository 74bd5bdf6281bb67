package wire

import "slices"

// Labels calls each with every label of a list item.
func Labels(e Encoding, item []byte, each func(key, value []byte)) error {
	if e == Protobuf {
		var p parser
		for number, label := range p.fields(p.field(item, objectMetadata)) {
			if number == metaLabels {
				each(p.field(label, mapKey), p.field(label, mapValue))
			}
		}
		return p.err
	}
	s := scanner{data: item}
	if s.find("metadata") && s.find("labels") {
		for key := range s.members() {
			each(key, s.text())
		}
	}
	return s.err
}

// NodeName returns the spec.nodeName of an item of a PodList.
func NodeName(e Encoding, pod []byte) (name []byte, err error) {
	if e == Protobuf {
		var p parser
		name = p.field(p.field(pod, podSpec), podSpecNodeName)
		return name, p.err
	}
	s := scanner{data: pod}
	if s.find("spec") && s.find("nodeName") {
		name = s.text()
	}
	return name, s.err
}

// WithResourceVersion returns a copy of a list item that states another resourceVersion.
func WithResourceVersion(e Encoding, item []byte, resourceVersion string) ([]byte, error) {
	if e == Protobuf {
		var p parser
		meta := p.replace(p.field(item, objectMetadata), metaResourceVersion, []byte(resourceVersion))
		item = p.replace(item, objectMetadata, meta)
		return item, p.err
	}
	s := scanner{data: item}
	if !s.find("metadata") || !s.find("resourceVersion") {
		return nil, errNoResourceVersion
	}
	start := s.at
	s.value()
	return slices.Concat(item[:start], appendString(nil, resourceVersion), item[s.at:]), s.err
}

var errNoResourceVersion = malformed("an object has no resourceVersion")
